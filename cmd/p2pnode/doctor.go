package main

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/p2pnode/p2pnode/internal/doctor"
	"github.com/p2pnode/p2pnode/internal/transport"
)

func newDoctorCommand() *cobra.Command {
	var cfg doctor.Config
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Try each way to the hub, and say what to ask the IT department for",
		Long: `Try each way to the hub, and say what is blocked and what to ask the IT department
for. It also checks that the hub would admit this site, the clock, the disk and
the versions. It uses up no invitation, and the peer may be running or not.

With neither --invite nor --bootstrap, it tries the hubs that the folder knows.
The exit status is 1 if the site cannot join.`,
		Example: `  p2pnode doctor --invite zurich.invite
  HTTPS_PROXY=http://proxy:3128 p2pnode doctor --invite zurich.invite`,
		Args: needs(),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if _, err := transport.ParseBootstrap(cfg.Bootstrap); err != nil {
				return usagef("--bootstrap: %w", err)
			}
			if cfg.Dir == "" {
				if cfg.Dir, err = slot(1); err != nil {
					return err
				}
			}
			_ = os.Setenv(quietQUIC, "true")
			report, err := doctor.Run(cmd.Context(), cfg)
			if err != nil {
				return err
			}
			if asJSON {
				err = printJSON(cmd.OutOrStdout(), report)
			} else {
				err = printChecks(newColumns(cmd.OutOrStdout()), report.Checks)
			}
			if err == nil && !report.OK {
				return errors.New("this site cannot join as things are")
			}
			return err
		},
	}
	fs := cmd.Flags()
	fs.SortFlags = false
	fs.StringVar(&cfg.Invite, "invite", "", "try the hub of the invitation in `FILE`, or of the invitation itself")
	fs.StringArrayVar(&cfg.Bootstrap, "bootstrap", nil, "try the peer at `ADDR`; repeatable")
	fs.StringVar(&cfg.NetworkKey, "network-key", "", "the network key's `FILE`")
	fs.StringVar(&cfg.Network, "network", "p2pnode", "the network's `NAME`")
	fs.StringVar(&cfg.Dir, "dir", "", "the folder `DIR` of the peer (default: the first slot in your data folder)")
	fs.BoolVar(&asJSON, "json", false, "print the result as JSON")
	return cmd
}

func printChecks(out columns, checks []doctor.Check) error {
	for _, c := range checks {
		detail := withFlags(c.Detail)
		if c.Addr != "" {
			detail = c.Addr + ": " + detail
		}
		out.row(string(c.Result), c.Name, detail)
		if c.Ask != "" {
			out.row("", "ask IT", c.Ask)
		}
	}
	return out.flush()
}
