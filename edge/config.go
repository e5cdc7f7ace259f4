package edge

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net"
	"time"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/study"
	"github.com/p2pnode/p2pnode/node"
)

const (
	maxDevices  = 1 << 20 // that one gateway keeps track of
	maxSamples  = 1 << 32 // of one report, so that no total nears 64 bits
	maxVersions = 64      // as many as federation.Job.AverageAll takes
)

// Config describes a gateway. Only Job.Name is required.
type Config struct {
	// Job is the job that the devices train. It cannot use Select.
	Job federation.Config

	// Listen is the HOST:PORT on which devices are served. The default is a free
	// port on loopback. Any other host needs TLS or SelfSigned.
	Listen string
	// TLS holds a certificate that the devices already trust.
	TLS *tls.Config
	// SelfSigned serves TLS with the certificate of the gateway's [Keyring]. Its
	// fingerprint is part of every credential, so no authority is needed.
	SelfSigned bool

	// Devices is how many devices train on each version, over all gateways. The
	// job's gateways must agree on it. The default is all that are available.
	Devices int
	// MinDevices is how many devices, over all gateways, a new job waits for.
	MinDevices int
	// Wait is the longest that selected devices are waited for. The default is
	// 10 minutes.
	Wait time.Duration
	// Liveness is the silence after which a device is taken to be gone. The
	// default is a minute, and the least is 100 ms.
	Liveness time.Duration
	// MaxSamples is the most that one report counts for, whatever it claims. The
	// default and the limit is 2^32.
	MaxSamples int64
	// Versions is how many versions an asynchronous job keeps for devices that
	// are still training. The default is 16, and the limit is 64.
	Versions int
}

func invalid(format string, a ...any) error {
	return fmt.Errorf("%w: %s", node.ErrInvalid, fmt.Sprintf(format, a...))
}

// complete checks c and fills in its defaults.
func (c Config) complete() (Config, error) {
	c.Listen = cmp.Or(c.Listen, "127.0.0.1:0")
	c.Wait = cmp.Or(c.Wait, 10*time.Minute)
	c.Liveness = cmp.Or(c.Liveness, time.Minute)
	c.MaxSamples = cmp.Or(c.MaxSamples, maxSamples)
	c.Versions = cmp.Or(c.Versions, 16)
	if c.Job.Study != nil {
		s, err := study.Parse(c.Job.Study)
		if err != nil {
			return c, invalid("`study`: %v", err)
		}
		if c.Job.Name = cmp.Or(c.Job.Name, s.Name); c.Job.Sites == nil {
			c.Job.Sites = s.Sites
		}
	}
	switch {
	case c.Job.Name == "":
		return c, invalid("a gateway needs a job; name one in `job`")
	case c.Job.Select != 0:
		return c, invalid("`select` draws peers, and could draw only gateways that have no devices; use `devices`")
	case c.Job.Epsilon != 0:
		return c, invalid("`epsilon` needs noise in each step, and devices send models that they have trained without; leave it out")
	case c.TLS != nil && c.SelfSigned:
		return c, invalid("give either `self-signed` or a certificate of your own, not both")
	case c.Devices < 0 || c.Devices > 1<<30 || c.MinDevices < 0:
		return c, invalid("`devices` (%d) and `min-devices` (%d) must be between 0 and 2^30", c.Devices, c.MinDevices)
	case c.Wait < 0:
		return c, invalid("`device-wait` is %v; give a time above zero, such as 10m", c.Wait)
	case c.Liveness < 100*time.Millisecond:
		return c, invalid("`device-liveness` is %v; give 100ms or more", c.Liveness)
	case c.MaxSamples < 0 || c.MaxSamples > maxSamples:
		return c, invalid("`max-samples` is %d; give 1 to 2^32", c.MaxSamples)
	case c.Versions < 0 || c.Versions > maxVersions:
		return c, invalid("`gateway-versions` is %d; give 1 to %d", c.Versions, maxVersions)
	}
	return c, nil
}

// staleness is the most rounds by which a version may be behind and still count.
func (c Config) staleness() int {
	switch {
	case c.Job.Buffer == 0:
		return 0
	case c.Job.MaxStaleness != nil:
		return *c.Job.MaxStaleness
	}
	return unlimited
}

// address resolves Listen, and refuses one on which credentials and updates
// would cross a network in the clear.
func (c Config) address() (*net.TCPAddr, error) {
	addr, err := net.ResolveTCPAddr("tcp", c.Listen)
	if err != nil {
		return nil, invalid("the gateway's address must be HOST:PORT, such as 127.0.0.1:8443: %v", err)
	}
	if !addr.IP.IsLoopback() && c.TLS == nil && !c.SelfSigned {
		return nil, invalid("%q can be reached beyond this machine, so it needs TLS; add `self-signed`, which needs no certificate authority, or give `tls`", c.Listen)
	}
	return addr, nil
}
