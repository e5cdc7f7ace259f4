package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/p2pnode/p2pnode/internal/peerdir"
)

func newIDCommand() *cobra.Command {
	var dir string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "id",
		Short: "Print a site's ID, for the study file or an allow list",
		Long: `Print the ID of the peer in a folder, whether it runs or not. A new folder is given
its identity now. The ID is no secret: send it to whoever writes the study file.`,
		Example: "  p2pnode id\n  p2pnode id --dir site-a",
		Args:    needs(),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			chosen := dir != ""
			if !chosen && cmd.Flags().Changed("dir") {
				return usagef("--dir is empty; name a folder, or leave the flag out")
			} else if !chosen {
				if dir, err = slot(1); err != nil {
					return err
				}
			}
			id, err := peerdir.MakeID(dir)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), map[string]string{"id": id.String(), "dir": dir})
			}
			if !chosen {
				note("this is the ID of the peer in %s", shellWord(dir))
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), id)
			return err
		},
	}
	cmd.Flags().StringVar(&dir, "dir", "", "the folder `DIR` of the peer (default: the first slot in your data folder)")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the result as JSON")
	return cmd
}
