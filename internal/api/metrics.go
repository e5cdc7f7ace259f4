package api

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/p2pnode/p2pnode/federation"
)

func newRegistry(s *Server) *prometheus.Registry {
	r := prometheus.NewRegistry()
	r.MustRegister(collector{s}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return r
}

// collector reads the node's own counters at each scrape, so that an unwatched
// peer pays nothing.
type collector struct{ *Server }

// Describe promises nothing, since the series come and go with the jobs.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(ch chan<- prometheus.Metric) {
	out, stats := samples(ch), c.node.Stats()
	out.gauge("info", "The peer's ID and version. Always 1.", 1, "id", c.node.ID().String(), "version", c.version)
	out.gauge("members", "Live peers of the network, this one included.", float64(len(c.node.Members())))
	out.gauge("neighbors", "Peers that this one has a link to.", float64(len(c.node.Neighbors())))
	out.counter("messages_sent_total", "Commands, replies and cancellations sent, a broadcast as one.", float64(stats.MessagesSent))
	out.counter("messages_received_total", "Messages received that were meant for this peer.", float64(stats.MessagesReceived))
	out.counter("messages_duplicate_total", "Messages that came again, and were not run again.", float64(stats.Duplicates))
	out.counter("messages_dropped_total", "Messages and frames refused or shed, for any reason.", float64(stats.Dropped))
	out.counter("events_dropped_total", "Events that a subscriber was too far behind to get.", float64(stats.EventsDropped))
	out.counter("sent_bytes_total", "Bytes sent, in every protocol and with encryption.", float64(stats.BytesSent))
	out.counter("received_bytes_total", "Bytes received, in every protocol and with encryption.", float64(stats.BytesReceived))
	for name, counts := range stats.Commands {
		out.counter("commands_executed_total", "Runs of a command here, however they ended.", float64(counts.Executed), "command", name)
		out.counter("commands_failed_total", "Runs of a command here that failed.", float64(counts.Failed), "command", name)
	}
	for _, job := range c.jobs() {
		out.job(job)
	}
}

type samples chan<- prometheus.Metric

// job labels by job_name, since Prometheus keeps the label job for itself.
func (out samples) job(job federation.Status) {
	const label = "job_name"
	out.counter("rounds_total", "Rounds that this peer took part in.", float64(job.Rounds), label, job.Job)
	out.counter("round_retries_total", "Attempts at those rounds, after the first of each.", float64(job.Retries), label, job.Job)
	out.gauge("job_round", "The job's newest round.", float64(job.Round), label, job.Job)
	out.gauge("job_trainers", "The job's live trainers.", float64(len(job.Trainers)), label, job.Job)
	out.gauge("job_offers", "Trainers that have offered an update for the next round.", float64(len(job.Offered)), label, job.Job)
	excluded := map[string]float64{"refused": 0, "disk": 0}
	for _, e := range job.Excluded {
		if _, known := excluded[e.Cause]; known {
			excluded[e.Cause]++
		}
	}
	for cause, n := range excluded {
		out.gauge("job_excluded", "Peers that mean to train and cannot: they were refused, or their disk is full or failing.", n, label, job.Job, "cause", cause)
	}
	for _, state := range []federation.State{federation.Waiting, federation.Running, federation.Scaling, federation.Finished} {
		value := 0.0
		if job.State == state {
			value = 1
		}
		out.gauge("job_state", "1 for the state that the job is in, and 0 for the others.", value, label, job.Job, "state", string(state))
	}
}

func (out samples) gauge(name, help string, value float64, labels ...string) {
	out.add(prometheus.GaugeValue, name, help, value, labels)
}

func (out samples) counter(name, help string, value float64, labels ...string) {
	out.add(prometheus.CounterValue, name, help, value, labels)
}

// add takes labels as names and values in turn. It leaves out a series whose
// label is not UTF-8, so that one peer's text cannot fail the whole scrape.
func (out samples) add(kind prometheus.ValueType, name, help string, value float64, labels []string) {
	named := prometheus.Labels{}
	for i := 0; i < len(labels); i += 2 {
		named[labels[i]] = labels[i+1]
	}
	if m, err := prometheus.NewConstMetric(prometheus.NewDesc("p2pnode_"+name, help, nil, named), kind, value); err == nil {
		out <- m
	}
}
