//go:build netns

package nstest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/p2pnode/p2pnode/internal/testing/proctest"
)

// Only a proxy can look hubName up.
const (
	hubName   = "hub.example"
	hubWeb    = "/ip4/0.0.0.0/tcp/443/tls/ws"
	publicWeb = "/dns4/" + hubName + "/tcp/443/tls/ws"
	publicTCP = "/ip4/" + hubIP + "/tcp/4001"

	password, passwordInURL = "s3cr/t#1", "s3cr%2Ft%231"
)

// folder makes one with these files, which a server can use after it has given up root.
func (m *machine) folder(files func(dir string) map[string]string) string {
	m.t.Helper()
	dir, err := os.MkdirTemp("", "nstest")
	if err != nil {
		m.t.Fatal(err)
	}
	m.t.Cleanup(func() { os.RemoveAll(dir) })
	err = os.Chmod(dir, 0o777)
	for name, text := range files(dir) {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	if err != nil {
		m.t.Fatal(err)
	}
	return dir
}

// serve runs a server until the test ends, and returns once it listens. Its children and
// its shared memory are in namespaces that go with it.
func (m *machine) serve(port int, command string) {
	m.t.Helper()
	server := m.hold(exec.Command("unshare", "--pid", "--mount-proc", "--kill-child", "sh", "-ec",
		"mount -t tmpfs none /dev/shm; { "+command+" || echo ended; } & exec cat"))
	proctest.Eventually(m.t, command+" listens", func() bool {
		if strings.Contains(server.Stdout(), "ended") {
			m.t.Fatalf("%s has ended", command)
		}
		return m.sh("ss -Hltn sport = :%d", port) != ""
	})
}

// certificate returns a folder with cert.pem and key.pem, signed by itself.
func (m *machine) certificate(name string) string {
	dir := m.folder(func(string) map[string]string { return nil })
	m.sh("cd %s; openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=%s -addext subjectAltName=DNS:%[2]s -keyout key.pem -out cert.pem; chmod 644 key.pem", dir, name)
	return dir
}

// hospital is a site whose router forwards nothing. The one way out is Squid on that
// router, which wants a password, and allows only CONNECT to port 443.
type hospital struct {
	*site
	dir string
}

// hospital starts one. rules are added to Squid's, after the number of its port.
func (w *world) hospital(rules string) *hospital {
	h := &hospital{site: w.site(symmetric)}
	h.sh("echo 0 >/proc/sys/net/ipv4/ip_forward")
	h.dir = h.folder(func(dir string) map[string]string {
		return map[string]string{
			"hosts": hubIP + " " + hubName + "\n",
			"users": "zurich:" + h.sh("openssl passwd -apr1 '%s'", password),
			"squid.conf": fmt.Sprintf(`http_port %[2]s.1:3128 %[3]s
				auth_param basic program /usr/lib/squid/basic_ncsa_auth %[1]s/users
				acl staff proxy_auth REQUIRED
				acl https port 443
				http_access deny !staff
				http_access allow CONNECT https
				http_access deny all
				hosts_file %[1]s/hosts
				dns_nameservers 127.0.0.1
				visible_hostname proxy
				pinger_enable off
				cache deny all
				pid_filename none
				cache_log /dev/null
				access_log stdio:%[1]s/access.log
				`, dir, h.subnet, rules),
		}
	})
	h.serve(3128, "squid -N -d 1 -f "+h.dir+"/squid.conf")
	return h
}

func (h *hospital) proxy() string {
	return fmt.Sprintf("HTTPS_PROXY=http://zurich:%s@%s.1:3128", passwordInURL, h.subnet)
}

// host adds a machine that is set up for the proxy.
func (h *hospital) host() *machine {
	m := h.site.host()
	m.env = []string{h.proxy()}
	return m
}

// awaitLog waits for a request in Squid's log, which has each once it has ended.
func (h *hospital) awaitLog(words string) {
	h.t.Helper()
	proctest.Eventually(h.t, "Squid logs "+words, func() bool {
		log, _ := os.ReadFile(filepath.Join(h.dir, "access.log"))
		return strings.Contains(string(log), words)
	})
}

// nginx serves port 443 as the manual has it.
func (m *machine) nginx() {
	m.t.Helper()
	manual, err := os.ReadFile("../../../docs/deployment.md")
	if err != nil {
		m.t.Fatal(err)
	}
	_, server, _ := strings.Cut(string(manual), "```nginx\n")
	server, _, _ = strings.Cut(server, "```")
	keys := m.certificate(hubName)
	server = strings.NewReplacer("/etc/ssl/hub.pem", keys+"/cert.pem", "/etc/ssl/hub.key", keys+"/key.pem").Replace(server)
	dir := m.folder(func(dir string) map[string]string {
		config := "daemon off; pid nginx.pid; events {} http { access_log off; " + server
		for _, kind := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
			config += kind + "_temp_path " + dir + "/temp; "
		}
		return map[string]string{"nginx.conf": config + "}"}
	})
	m.serve(443, "nginx -e stderr -c nginx.conf -p "+dir)
}
