package federation

import (
	"github.com/p2pnode/p2pnode/federation/internal/service"
	"github.com/p2pnode/p2pnode/node"
)

// Serve makes a node carry and sum for the jobs of others, and serve the models
// that it stores. A node that lies between trainers must call it. Every other
// function of this package implies it, and closing the node ends it.
func Serve(n *node.Node) error {
	_, err := service.Of(n)
	return err
}
