package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/testing/proctest"
)

// eachLibraryString visits the module's string literals, but for those of
// programs, of tests and of the packages that help tests.
func eachLibraryString(t *testing.T, visit func(pkg, text string, at token.Position)) {
	t.Helper()
	const root = "../.."
	skipped := []string{"testdata", "bench", "compat"}
	files, packages := token.NewFileSet(), map[string][]*ast.File{}
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && path != root && (entry.Name()[0] == '.' || slices.Contains(skipped, entry.Name())) {
			return filepath.SkipDir
		}
		if !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return nil
		}
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		packages[filepath.Dir(path)] = append(packages[filepath.Dir(path)], file)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	noLibrary := func(f *ast.File) bool {
		return f.Name.Name == "main" || slices.ContainsFunc(f.Imports, func(i *ast.ImportSpec) bool { return i.Path.Value == `"testing"` })
	}
	for _, pkg := range packages {
		if slices.ContainsFunc(pkg, noLibrary) {
			continue
		}
		for _, file := range pkg {
			for n := range ast.Preorder(file) {
				if literal, ok := n.(*ast.BasicLit); ok && literal.Kind == token.STRING {
					text, _ := strconv.Unquote(literal.Value)
					visit(file.Name.Name, text, files.Position(n.Pos()))
				}
			}
		}
	}
}

func TestALibraryNamesSettingsAndNoFlag(t *testing.T) {
	flag := regexp.MustCompile(`\B--([a-z%]|$)`)
	// The testnet starts the program with flags, and has a pattern for its answer.
	argument := regexp.MustCompile(`^(--\S*$|\^)`)
	setting := regexp.MustCompile("`[a-z][a-z0-9-]*`")
	named := 0
	eachLibraryString(t, func(pkg, text string, at token.Position) {
		if flag.MatchString(text) && (pkg != "testnet" || !argument.MatchString(text)) {
			t.Errorf("%v: %q names a flag; put the setting's name in backticks", at, text)
		}
		if left := setting.FindString(withFlags(text)); left != "" {
			t.Errorf("%v: the command line would not show %s as a flag", at, left)
		}
		named += len(setting.FindAllString(text, -1))
	})
	if named == 0 {
		t.Error("no library names a setting, so the search has missed them")
	}
}

func TestOnlySettingsAreSpelledAsFlags(t *testing.T) {
	for text, want := range map[string]string{
		"`peers` is 0 (see `min-peers`), or `lr`.": "--peers is 0 (see --min-peers), or --lr.",
		"add `self-signed`":                        "add --gateway-tls",
		"\"`label`\" is not in `ignore`":           "\"`label`\" is not in --ignore",
		"\"a\\\" `label` \\\\\" `use`":             "\"a\\\" `label` \\\\\" --use",
		"a`peers`b.csv, `nonsense`":                "a`peers`b.csv, `nonsense`",
		"run `p2pnode keygen FILE` or `open`":      "run `p2pnode keygen FILE` or --open",
	} {
		if got := withFlags(text); got != want {
			t.Errorf("%s became %s, want %s", text, got, want)
		}
	}
	wantWords(t, activity(federation.Status{Waiting: "a lower `min-peers`"}), "a lower --min-peers")
}

func TestTheLogSpellsItsSentencesAndNotItsData(t *testing.T) {
	const data = "`dir` \",\"message\":\"`dir`"
	var text, asJSON bytes.Buffer
	for _, logger := range []zerolog.Logger{newLogger(textWriter(&text, false)), newLogger(jsonWriter(&asJSON))} {
		logger.Info().Str("text", data).Str("reason", "`allow`").Err(errors.New("`open`")).Msg("use `announce`, not \"`listen`\"")
	}
	wantWords(t, text.String(), "`dir`", "--allow", "--open", "use --announce, not \"`listen`\"")
	var entry struct{ Text, Reason, Error, Message string }
	err := json.Unmarshal(asJSON.Bytes(), &entry)
	if err != nil || entry.Text != data || entry.Reason != "--allow" || entry.Error != "--open" || entry.Message != "use --announce, not \"`listen`\"" {
		t.Errorf("the JSON log holds %+v, %v", entry, err)
	}
}

func TestTextFromAnotherProcessNamesFlags(t *testing.T) {
	here, there := proctest.Start(t), proctest.Start(t, "--network", "another")
	wantExit(t, here.Verb("connect", there.Addr()), exitFailed, "the same --network")

	closed := proctest.Start(t, "--allow", savedBytes(t, []byte(there.ID.String())))
	proctest.Start(t, "--bootstrap", closed.Addr()).Await("is not in the --allow file")

	in, out := savedModel(t, f32s(1)), filepath.Join(t.TempDir(), "out")
	round := []string{"--job", "j", "--peers", "1", "--rounds", "1", "--samples", "1", in, "-o", out}
	here.Verb("average", round...).Output()
	wantExit(t, here.Verb("average", round...), exitFailed, "raise --rounds")
}
