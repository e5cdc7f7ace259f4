//go:build compat

package compat

import (
	"fmt"
	"go/types"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"
)

// publicPackages are those that another module can import.
func (v version) publicPackages(t testing.TB) *apidiff.Module {
	t.Helper()
	const format = `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`
	list, err := output(t.Context(), v.source(t), "go", "list", "-f", format, "./...")
	check(t, err)
	var paths []string
	for path := range strings.FieldsSeq(list) {
		if !strings.Contains(path+"/", "/internal/") {
			paths = append(paths, path)
		}
	}
	config := &packages.Config{Context: t.Context(), Dir: v.source(t), Mode: packages.NeedName | packages.NeedTypes | packages.NeedModule}
	loaded, err := packages.Load(config, paths...)
	check(t, err)
	module := &apidiff.Module{Path: loaded[0].Module.Path}
	for _, p := range loaded {
		if len(p.Errors) > 0 {
			t.Fatal(p.Errors)
		}
		module.Packages = append(module.Packages, p.Types)
	}
	return module
}

// jsonTags lists how the exported types are spelled as JSON, which apidiff ignores.
func jsonTags(module *apidiff.Module) (tags []string) {
	for _, p := range module.Packages {
		for _, name := range p.Scope().Names() {
			object, _ := p.Scope().Lookup(name).(*types.TypeName)
			if object == nil || !object.Exported() {
				continue
			}
			s, _ := object.Type().Underlying().(*types.Struct)
			for i := 0; s != nil && i < s.NumFields(); i++ {
				if tag, ok := reflect.StructTag(s.Tag(i)).Lookup("json"); ok {
					tags = append(tags, fmt.Sprintf("%s.%s.%s as JSON %q", p.Path(), name, s.Field(i).Name(), tag))
				}
			}
		}
	}
	return tags
}

func TestTheGoAPIIsKept(t *testing.T) {
	t.Parallel()
	old, now := release.publicPackages(t), current.publicPackages(t)
	for _, change := range apidiff.ModuleChanges(old, now).Changes {
		if !change.Compatible {
			t.Error(change.Message)
		}
	}
	requireKept(t, 60, jsonTags(old), jsonTags(now))
}
