package main

import (
	"bytes"
	"encoding/json"
	"io"
	"regexp"
	"slices"
	"sync"
)

// quoted matches a string as %q and JSON write it.
const quoted = `"(?:[^"\\]|\\.)*"`

// namedSetting matches a word in backticks, which is how the libraries name a
// setting. It also matches what is quoted, which is how they cite a user's text,
// so that a search passes over it.
var namedSetting = regexp.MustCompile(quoted + "|\\B`([a-z][a-z0-9-]*)`\\B")

// otherwiseNamed has the flags of the settings that edge.Config calls something else.
var otherwiseNamed = map[string]string{
	"gateway-address": "--gateway",
	"self-signed":     "--gateway-tls",
	"tls":             "--gateway-cert and --gateway-key",
	"max-samples":     "--device-samples",
}

// withFlags spells the settings in a library's text as flags. The text may have
// come from another process, so this is for showing it and for nothing else.
func withFlags(text string) string { return spellFlags(text, isFlag) }

func spellFlags(text string, known func(name string) bool) string {
	return namedSetting.ReplaceAllStringFunc(text, func(match string) string {
		switch name := match[1 : len(match)-1]; {
		case match[0] == '"':
		case otherwiseNamed[name] != "":
			return otherwiseNamed[name]
		case known(name):
			return "--" + name
		}
		return match
	})
}

var allFlags struct {
	once  sync.Once
	names []string
}

// isFlag goes by the flags of every verb, since one verb shows another's errors.
func isFlag(name string) bool {
	allFlags.once.Do(func() { allFlags.names = flagNames(newRootCommand()) })
	return slices.Contains(allFlags.names, name)
}

// sentenceField matches the fields of a log entry that hold sentences, and not data.
var sentenceField = regexp.MustCompile(`("(?:message|error|reason)":)(` + quoted + `)`)

// flagWriter takes zerolog's entries, and spells the settings in them as flags.
type flagWriter struct{ out io.Writer }

func (w flagWriter) Write(entry []byte) (int, error) {
	if !bytes.ContainsRune(entry, '`') {
		return w.out.Write(entry)
	}
	_, err := w.out.Write(rewordSentences(entry, withFlags))
	return len(entry), err
}

func rewordSentences(entry []byte, reword func(string) string) []byte {
	return sentenceField.ReplaceAllFunc(entry, func(field []byte) []byte {
		parts := sentenceField.FindSubmatch(field)
		var sentence string
		if json.Unmarshal(parts[2], &sentence) != nil {
			return field
		}
		spelled, _ := json.Marshal(reword(sentence)) // any string can be encoded
		return slices.Concat(parts[1], spelled)
	})
}
