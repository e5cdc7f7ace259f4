package edge_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/url"
	"sync"

	"github.com/p2pnode/p2pnode/edge"
	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// device takes one task over HTTP, and adds its reading to the model.
func device(gateway, credential string, reading float32) {
	call := func(method, path string, body io.Reader) []byte {
		request := must(http.NewRequest(method, gateway+path, body))
		request.Header.Set("Authorization", "Bearer "+credential)
		request.Close = true
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			log.Fatal(err)
		}
		defer response.Body.Close()
		return must(io.ReadAll(response.Body))
	}
	var task struct{ Version string }
	for task.Version == "" {
		_ = json.Unmarshal(call(http.MethodGet, "/v1/task?wait=10", nil), &task) // empty until selected
	}
	version := "?version=" + url.QueryEscape(task.Version)
	model := must(weights.Read(bytes.NewReader(call(http.MethodGet, "/v1/model"+version, nil))))
	must(weights.Values[float32](model.Tensors["w"]))[0] += reading
	var update bytes.Buffer
	must(model.WriteTo(&update))
	call(http.MethodPut, "/v1/update"+version+"&samples=1", &update)
}

func Example() {
	ctx := context.Background()
	n := must(node.New(ctx, node.Config{}))
	defer n.Close()
	g := must(edge.Listen(n, edge.Config{Job: federation.Config{Name: "meters", Peers: 1, Rounds: 1}, MinDevices: 2}))
	defer g.Close()

	var devices sync.WaitGroup
	for id, reading := range map[string]float32{"meter-1": 2, "meter-2": 4} {
		devices.Go(func() { device(g.URL(), must(g.Keyring().Issue(id)), reading) })
	}
	last := must(g.Run(ctx, &weights.Model{Tensors: map[string]weights.Tensor{"w": weights.Of([]float32{0})}}))
	devices.Wait()
	fmt.Println(last.Bases[0].Updates, must(weights.Values[float32](last.Model.Tensors["w"])))
	// Output: 2 [3]
}
