package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/p2pnode/p2pnode/edge"
	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/node"
)

// gatewayFlags make the peer a gateway for edge devices.
type gatewayFlags struct {
	cfg       edge.Config
	cert, key string
	own       *pflag.FlagSet
}

func (f *gatewayFlags) add(fs *pflag.FlagSet) {
	c := &f.cfg
	f.own = pflag.NewFlagSet("", pflag.ContinueOnError)
	f.own.SortFlags = false
	f.own.StringVar(&c.Listen, "gateway", "", "train with edge devices, which report to `HOST:PORT`; beyond loopback it needs TLS")
	f.own.BoolVar(&c.SelfSigned, "gateway-tls", false, "serve TLS with the gateway's own certificate, which each device's credential vouches for")
	f.own.StringVar(&f.cert, "gateway-cert", "", "serve TLS with the PEM certificate chain in `FILE`")
	f.own.StringVar(&f.key, "gateway-key", "", "the PEM `FILE` with that certificate's private key")
	f.own.IntVar(&c.Versions, "gateway-versions", 16, "with --buffer, keep at most `N` versions for devices that are still training")
	f.own.IntVar(&c.Devices, "devices", 0, "`N` devices, over all gateways, train on each version (default: all that are available)")
	f.own.IntVar(&c.MinDevices, "min-devices", 0, "a new job waits for `N` devices, over all gateways")
	f.own.DurationVar(&c.Wait, "device-wait", 10*time.Minute, "wait at most `D` for the selected devices")
	f.own.DurationVar(&c.Liveness, "device-liveness", time.Minute, "replace a device that has been silent for `D`")
	f.own.Int64Var(&c.MaxSamples, "device-samples", 0, "count one report for at most `N` samples (default: 2^32)")
	fs.AddFlagSet(f.own)
}

// config also refuses the flags that would otherwise be ignored silently.
func (f *gatewayFlags) config(job *jobFlags, train *trainFlags) (cfg edge.Config, err error) {
	train.own.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed && flag.Name != "output" && flag.Name != "stay" {
			err = usagef("--%s is for the built-in learner, and a gateway trains nothing itself; run that in another peer", flag.Name)
		}
	})
	cfg = f.cfg
	switch {
	case err != nil:
		return cfg, err
	case cfg.Wait == 0 || cfg.Liveness == 0 || cfg.Versions == 0:
		return cfg, usagef("--device-wait, --device-liveness and --gateway-versions must be above zero")
	case (f.cert == "") != (f.key == ""):
		return cfg, usagef("give both --gateway-cert and --gateway-key, or use --gateway-tls, which needs neither")
	case f.cert != "":
		pair, err := tls.LoadX509KeyPair(f.cert, f.key)
		if err != nil {
			return cfg, fmt.Errorf("--gateway-cert and --gateway-key must be a PEM certificate and its key: %w", err)
		}
		cfg.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
	}
	cfg.Job, err = job.config()
	cfg.Job.Name = cmp.Or(cfg.Job.Name, defaultJob)
	return cfg, err
}

// prepare returns no work for a peer that is not a gateway. It takes -o and
// --stay from train.
func (f *gatewayFlags) prepare(cmd *cobra.Command, job *jobFlags, train *trainFlags) (work func(context.Context, *node.Node) error, err error) {
	if f.cfg.Listen == "" {
		f.own.VisitAll(func(flag *pflag.Flag) {
			if flag.Changed && err == nil {
				err = usagef("--%s needs an address for the devices; add --gateway HOST:PORT", flag.Name)
			}
		})
		return nil, err
	}
	cfg, err := f.config(job, train)
	if err != nil {
		return nil, err
	}
	initial, err := job.initial()
	if err != nil {
		return nil, err
	}
	var out outFile
	if train.output != "" {
		if out, err = checkOutput(train.output); err != nil {
			return nil, err
		}
	}

	return func(ctx context.Context, n *node.Node) error {
		g, err := edge.Listen(n, cfg)
		if err != nil {
			return err
		}
		defer g.Close()
		n.Logger().Info().Str("url", g.URL()).Msgf("serving devices; each needs a credential from: p2pnode device issue --dir %s ID", shellWord(n.Dir()))
		result, err := g.Run(ctx, initial)
		if err == nil && train.output != "" {
			err = out.write(func(w io.Writer) error { _, err := result.Model.WriteTo(w); return err })
		}
		if err == nil {
			err = printLastRound(cmd, result)
		}
		if err != nil {
			return err
		}
		// The job is done, so an interrupt from here on is no failure.
		if !train.stay {
			n.Logger().Info().Msg("serving the last model until the devices have it")
			_ = g.Drain(ctx)
			return nil
		}
		n.Logger().Info().Msg("serving the model until stopped")
		select {
		case <-ctx.Done():
		case <-n.Done():
		}
		return nil
	}, nil
}

func printLastRound(cmd *cobra.Command, m federation.Result) error {
	if asJSON, _ := cmd.Flags().GetBool("json"); asJSON {
		return printJSONLine(cmd.OutOrStdout(), struct {
			federation.Manifest
			Forked bool `json:"forked"`
		}{m.Manifest, m.Forked})
	}
	out := newColumns(cmd.OutOrStdout())
	out.row(fmt.Sprintf("Job %s ended at round %d with model %s.", m.Job, m.Round, shortHash(m.Hash)))
	if m.Forked {
		out.row(forkedSummary)
	}
	return out.flush()
}
