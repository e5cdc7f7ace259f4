package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/p2pnode/p2pnode/internal/api"
)

type averageFlags struct {
	job     jobFlags
	samples int64
	metrics []string
	output  string
}

func newAverageCommand() *cobra.Command {
	var f averageFlags
	cmd := newVerb(&cobra.Command{
		Use:   "average --job NAME --samples N IN -o OUT",
		Short: "Join a job for one round with a safetensors file, and write the result",
		Long: `Join a job for one round with the safetensors file IN, and write the round's
model to OUT. The peer stays a trainer of the job, so the next round waits for
the next average here, unless the peer is stopped or has forgotten the job.

IN may also be a folder of shards, or their index. If OUT is then a folder, or
does not end in .safetensors, it gets the model in the same shards.`,
		Example: "  p2pnode average --job study --peers 3 --samples 1200 mine.safetensors -o ours.safetensors",
		Args:    needs("IN"),
	}, f.run)
	fs := cmd.Flags()
	fs.Int64Var(&f.samples, "samples", 0, "the update's weight: the `N` examples behind it, or 0 to only receive")
	fs.StringVarP(&f.output, "output", "o", "", "write the round's model to `FILE`")
	fs.StringArrayVar(&f.metrics, "metric", nil, "report `NAME=VALUE`, and get its sample-weighted mean; repeatable")
	f.job.add(fs)
	// The script that repeats this verb decides how often.
	redefine(fs, "rounds", "0", fs.Lookup("rounds").Usage+" (default: none)")
	require(cmd, "samples", "output")
	return cmd
}

func (f *averageFlags) run(ctx context.Context, v *verb, args []string) error {
	offer, err := f.offer()
	if err != nil {
		return err
	}
	update, err := openUpload(args[0])
	if err != nil {
		return err
	}
	defer update.close()
	offer.Update = update.File
	out, err := update.target(f.output)
	if err != nil {
		return err
	}
	if f.job.initFile != "" {
		initial, err := openUpload(f.job.initFile)
		if err != nil {
			return err
		}
		defer initial.close()
		if offer.Init = initial.File; offer.Init.Size <= 0 {
			return fmt.Errorf("--init %s is empty or not a plain file; give a safetensors file", f.job.initFile)
		}
		offer.Init.Data = offer.Init.Again()
	}
	c, err := v.dial(ctx)
	if err != nil {
		return err
	}

	report, err := receiveModel(ctx, c, offer.Config.Name, out, func(w io.Writer) (api.Report, error) {
		return c.Average(ctx, offer, w)
	})
	if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Code == "bad_model" {
		// The peer knows the files only by their part in the request.
		return errors.New(strings.NewReplacer("the update:", args[0]+":", "the starting weights:", f.job.initFile+":").Replace(refusal.Message))
	} else if err != nil {
		return err
	}
	// The file is in place, so even after Ctrl-C the peer should know.
	if err := c.Confirm(context.WithoutCancel(ctx), report); err != nil {
		note("%s is written, but the peer could not be told, so it may take the next update for a repeat or for stale: %v", f.output, err)
	}
	if report.Forked {
		note("the network had split, and the rounds of this peer's side are lost; the model is the other side's")
	}
	switch {
	case report.Included || offer.Samples == 0:
	case report.Stale && offer.Config.Secure:
		note("this update may have been summed before, and a second sum could give it away, so it is dropped; train on from the model, which is the job's newest")
	case report.Stale:
		note("this update was too stale and is dropped; train on from the model, which is the job's newest")
	case offer.Config.Select > 0:
		note("this peer was not selected, or came too late, so its update is not in the model")
	default:
		note("this update came too late and is not in the model, which is the job's newest")
	}
	return printReport(v, report, f.output)
}

func (f *averageFlags) offer() (o api.Offer, err error) {
	if o.Config, err = f.job.config(); err != nil {
		return o, err
	}
	if o.Config.Name == "" {
		return o, usagef("--job is missing; name the job, or give a --study that has a name")
	}
	if o.Samples = f.samples; o.Samples < 0 {
		return o, usagef("--samples is %d; give the number of examples behind the update, or 0 to only receive", o.Samples)
	}
	o.Metrics = map[string]float64{}
	for _, metric := range f.metrics {
		name, text, _ := strings.Cut(metric, "=")
		if o.Metrics[name], err = strconv.ParseFloat(text, 64); err != nil || name == "" {
			return o, usagef("--metric is %q; write it like loss=0.31", metric)
		}
	}
	return o, nil
}
