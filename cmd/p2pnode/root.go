package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func newRootCommand() *cobra.Command {
	var (
		peer    peerFlags
		job     jobFlags
		train   trainFlags
		gateway gatewayFlags
	)
	root := &cobra.Command{
		Use:   "p2pnode",
		Short: "Federated learning with no server",
		Long: `Federated learning with no server.

With no verb, p2pnode runs a peer until it is stopped. Given data, the peer
trains with the others, writes the model and exits.

Every flag also has a variable, and a key in the --config file: --network-key is
P2PNODE_NETWORK_KEY and "network-key: FILE". A typed flag beats both, and a
variable beats the file.`,
		Example: `  p2pnode
  p2pnode --bootstrap /ip4/127.0.0.1/tcp/4001/p2p/12D3Koo...
  p2pnode --bootstrap ADDR --job study --data site.csv --label diagnosis --peers 3 -o model.safetensors
  p2pnode --config site.yaml`,
		Version:           version(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return fillFlags(cmd) },
		RunE: func(cmd *cobra.Command, _ []string) error {
			cmd.SetOut(stderr.beside(cmd.OutOrStdout()))
			if err := job.readStudy(); err != nil {
				return err
			}
			if err := peer.takeStudy(job.study, job.name != "" || train.data != "" || gateway.cfg.Listen != ""); err != nil {
				return err
			}
			work, err := gateway.prepare(cmd, &job, &train)
			if err != nil {
				return err
			}
			if work == nil {
				var done bool
				if work, done, err = train.prepare(cmd, &job, peer.node); err != nil || done {
					return err
				}
				if work != nil {
					peer.greet = train.greet
				} else if err := refuseJobFlags(cmd.Flags()); err != nil {
					return err
				}
			}
			if work != nil && peer.log.format == "text" {
				work = withRoundsBar(cmp.Or(job.jobName(), defaultJob), work)
			}
			return peer.run(cmd.Context(), work)
		},
	}
	root.SetVersionTemplate("p2pnode {{.Version}}\n")
	root.Flags().SortFlags = false
	addFlagGroups(root,
		flagGroup{"Peer flags", peer.add}, flagGroup{jobFlagsTitle, job.add}, flagGroup{"Learner flags", train.add},
		flagGroup{"Gateway flags", gateway.add}, flagGroup{"Global flags", addConfigFlag})
	root.PersistentFlags().AddFlag(root.Flags().Lookup(configFlag))

	addGroup(root, "Run a study:", newAnalyzeCommand())
	addGroup(root, "Talk to a running peer:",
		newStatusCommand(), newPeersCommand(), newConnectCommand(), newDisconnectCommand(), newInviteCommand(), newRevokeCommand(),
		newSendCommand(), newCallCommand(), newWatchCommand(),
		newAverageCommand(), newModelCommand(), newHistoryCommand(), newJobsCommand(), newDashboardCommand())
	addGroup(root, "Without a peer:",
		newIDCommand(), newSitesCommand(), newDoctorCommand(), newAuditCommand(),
		newKeygenCommand(), newDeviceCommand(), newStudyCommand(), newPredictCommand(), newTestnetCommand(), newVersionCommand())
	addCompletions(root)
	return root
}

func addGroup(root *cobra.Command, title string, verbs ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, verb := range verbs {
		verb.GroupID = title
		root.AddCommand(verb)
	}
}

const (
	groupAnnotation = "group"
	jobFlagsTitle   = "Job flags"
)

type flagGroup struct {
	title string
	add   func(*pflag.FlagSet)
}

// addFlagGroups adds the root's many flags, and has --help show them by group.
func addFlagGroups(root *cobra.Command, groups ...flagGroup) {
	var help strings.Builder
	for _, group := range groups {
		fs := pflag.NewFlagSet(group.title, pflag.ContinueOnError)
		fs.SortFlags = false
		group.add(fs)
		fs.VisitAll(func(f *pflag.Flag) { f.Annotations = map[string][]string{groupAnnotation: {group.title}} })
		root.Flags().AddFlagSet(fs)
		fmt.Fprintf(&help, "%s:\n%s\n", group.title, fs.FlagUsagesWrapped(100))
	}
	root.Annotations = map[string]string{"flags": strings.TrimSpace(help.String())}
	const plain = "Flags:\n{{.LocalFlags.FlagUsages | trimTrailingWhitespaces}}"
	root.SetUsageTemplate(strings.Replace(root.UsageTemplate(), plain,
		"{{with .Annotations.flags}}{{.}}{{else}}Flags:\n{{.LocalFlags.FlagUsagesWrapped 100 | trimTrailingWhitespaces}}{{end}}", 1))
}

// refuseJobFlags keeps a peer that does not train from ignoring them silently. It does
// take names from a study file.
func refuseJobFlags(fs *pflag.FlagSet) (err error) {
	fs.Visit(func(f *pflag.Flag) {
		if slices.Contains(f.Annotations[groupAnnotation], jobFlagsTitle) && f.Name != "study" {
			err = usagef("--%s is for a peer that trains; add --data PATH, or --job NAME for the built-in digits", f.Name)
		}
	})
	return err
}

// needs checks a verb's arguments, and names those that it takes. A last name
// that ends in "..." stands for any number.
func needs(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		least, more := len(names), len(names) > 0 && strings.HasSuffix(names[len(names)-1], "...")
		if more {
			least--
		}
		if len(args) < least {
			return usagef("%s is missing; the form is: %s", names[len(args)], cmd.UseLine())
		}
		if len(args) > least && !more {
			return usagef("%q is one argument too many; the form is: %s", args[least], cmd.UseLine())
		}
		return nil
	}
}
