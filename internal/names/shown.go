package names

import (
	"encoding/json"
	"regexp"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Shown gives the text that stands for each peer that has a name. Nobody changes it.
type Shown map[peer.ID]string

// Of is a peer's name, or else its ID.
func (s Shown) Of(id peer.ID) string {
	if name, ok := s[id]; ok {
		return name
	}
	return id.String()
}

// inSentence matches an ID. It also matches one in an address or a path, and what is
// quoted, so that a search passes over those.
var inSentence = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|/?\b12D3Koo\w{45}\b`)

// In puts names for the IDs in a sentence. One that must stay an ID is given in quotes.
func (s Shown) In(sentence string) string {
	if len(s) == 0 || !strings.Contains(sentence, "12D3Koo") {
		return sentence
	}
	return inSentence.ReplaceAllStringFunc(sentence, func(match string) string {
		if id, err := peer.Decode(match); err == nil {
			return s.Of(id)
		}
		return match
	})
}

// InError is In for an error, which still matches all that it did.
func (s Shown) InError(err error) error {
	if err == nil {
		return nil
	}
	if text := s.In(err.Error()); text != err.Error() {
		return reworded{err, text}
	}
	return err
}

type reworded struct {
	error
	text string
}

func (e reworded) Error() string { return e.text }
func (e reworded) Unwrap() error { return e.error }

// MarshalJSON spells the keys as IDs, where a plain map would give their raw bytes.
func (s Shown) MarshalJSON() ([]byte, error) {
	spelled := make(map[string]string, len(s))
	for id, name := range s {
		spelled[id.String()] = name
	}
	return json.Marshal(spelled)
}
