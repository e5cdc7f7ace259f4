package service

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/sums"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/egress"
	"github.com/p2pnode/p2pnode/internal/jobnote"
	"github.com/p2pnode/p2pnode/internal/secure"
	"github.com/p2pnode/p2pnode/internal/treesum"
)

// What a job's messages and streams hold, in the words of the record of what a site sends.
// Each goes by what is sent, and not by what the job's settings promise.

func (o *Owner) record() *egress.Record { return o.service.egress.Job(o.Job()) }

func (o *Owner) noised() bool { return jobnote.Get(o.service.node, o.Job()).Epsilon > 0 }

// recordOffer notes what a status tells every member of an update.
func (o *Owner) recordOffer(s *round.Status) {
	record := o.record()
	if record == nil || s.Offer == nil || s.Offer.ID == o.offer {
		return
	}
	o.offer = s.Offer.ID
	said := []string{fmt.Sprint("samples=", s.Offer.Samples)}
	for _, name := range slices.Sorted(maps.Keys(s.Offer.Metrics)) {
		if value := s.Offer.Metrics[name]; value == 0 && s.Key != (secure.PublicKey{}) {
			said = append(said, name+" without its value")
		} else {
			said = append(said, fmt.Sprintf("%s=%.4g", name, value))
		}
	}
	if len(s.Offer.Rates) > 0 {
		said = append(said, "the rates of its links")
	}
	record.Sent(s.Head.Round+1, egress.Item{
		What: egress.Offer, Protection: egress.Clear, Bytes: int64(len(codec.Marshal(s.Offer))), Detail: strings.Join(said, ", "),
	})
}

func (o *Owner) recordShares(out round.Envelope) {
	if opening := out.Message.Opening; opening != nil {
		o.record().Sent(o.round, egress.Item{What: egress.Shares, To: out.To, Protection: egress.Encrypted, Bytes: int64(len(opening.Box))})
	}
}

// recordSum notes a round's sum before it runs. The result is to be called after.
func (o *Owner) recordSum(desc *treesum.Description, sum *treesum.Sum) (ended func()) {
	record := o.record()
	if record == nil {
		return func() {}
	}
	own, noised := egress.Update, o.noised()
	if _, isUpdate := desc.Key.(round.Key); !isUpdate {
		own = egress.Scales
	}
	masked := slices.ContainsFunc(desc.Runs, func(r treesum.Run) bool { return r.Wraps })
	end := record.Begin(o.round, itemsOf(sum.Traffic(), own, masked, noised)...)
	return func() {
		end(slices.DeleteFunc(itemsOf(sum.Traffic(), own, masked, noised), func(item egress.Item) bool { return item.Bytes == 0 })...)
	}
}

// itemsOf adds up a sum's streams, by neighbor and content.
func itemsOf(traffic []treesum.Traffic, own egress.What, masked, noised bool) (items []egress.Item) {
	add := func(item egress.Item, bytes int64) {
		at := slices.IndexFunc(items, func(old egress.Item) bool {
			return old.To == item.To && old.What == item.What && old.Protection == item.Protection
		})
		if at < 0 {
			at, items = len(items), append(items, item)
		}
		items[at].Bytes += bytes
	}
	for _, t := range traffic {
		item := egress.Item{What: egress.Result, To: t.To, Protection: egress.Clear, Noised: noised}
		if t.Own {
			item.What = own
		} else if t.Up {
			item.What = egress.Relayed
		}
		// No mask covers the tensors of integers.
		if masked && t.Unwrapped > 0 {
			bare, bytes := item, min(t.Bytes, t.Unwrapped)
			if t.Own {
				bare.What = egress.Integers
			}
			add(bare, bytes)
			t.Bytes -= bytes
		}
		if masked {
			item.Protection = egress.Masked
		}
		add(item, t.Bytes)
	}
	return items
}

// recordMessage notes a message about a sum before it is sent. The result takes its bytes.
func (o *Owner) recordMessage(to peer.ID, msg *sums.Message) (ended func(bytes int)) {
	record, item := o.record(), egress.Item{To: to, Protection: egress.Clear}
	protect := func(secure bool, p egress.Protection) {
		if secure {
			item.Protection = p
		}
	}
	switch r := msg.Report; {
	case r != nil && r.Part != nil:
		var names []string
		for _, field := range r.Terms.Layout[:min(len(r.Terms.Layout), maxNamed)] {
			names = append(names, field.Name)
		}
		if more := len(r.Terms.Layout) - len(names); more > 0 {
			names = append(names, fmt.Sprint(more, " more"))
		}
		item.What, item.Detail = egress.Numbers, strings.Join(names, ", ")
		protect(r.Terms.Secure, egress.Masked)
		// Of two sites, each has the other's numbers from the total.
		protect(r.Terms.Secure && len(r.Terms.Sites) < sums.MinSecure, egress.Encrypted)
	case r != nil && r.Vote != nil:
		item.What = egress.Total
		protect(r.Terms.Secure, egress.Masked)
	case r != nil && r.Shares != nil:
		item.What, item.Protection = egress.Shares, egress.Encrypted
	case msg.Accept != nil:
		item.What = egress.Total
		protect(msg.Accept.Value.Terms.Secure, egress.Masked)
	case msg.Delivery != nil:
		item.What = egress.Total
		protect(msg.Delivery.From != nil, egress.Encrypted)
	default:
		return record.Control
	}
	item.Noised = item.What != egress.Shares && o.noised()
	end := record.Begin(msg.Key.Round, item)
	return func(bytes int) {
		if item.Bytes = int64(bytes); bytes == 0 {
			end()
		} else {
			end(item)
		}
	}
}

// maxNamed bounds the names of a sum's numbers that the record has.
const maxNamed = 6
