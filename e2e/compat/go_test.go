//go:build linux

package compat

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// publicPackages reads the types of the packages that another module can import.
func publicPackages(t *testing.T) []*types.Package {
	t.Helper()
	// Under sudo the go command may be out of reach, so make test runs it beforehand.
	var list string
	if path := os.Getenv("JUNEAU_EXPORTS"); path != "" {
		list = read(t, path)
	} else {
		list = output(t, exec.Command("go", "list", "-export", "-f", "{{.ImportPath}} {{.Export}}",
			"../../api/...", "../../bpf/...", "../../mapview/...", "../../node/...", "../../trace/...", "../../tui/..."))
	}
	files := map[string]string{}
	imports := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(files[path]) })
	var packages []*types.Package
	for line := range strings.Lines(list) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		if isInternal(path) {
			continue
		}
		files[path] = file
		pkg, err := imports.Import(path)
		check(t, err)
		packages = append(packages, pkg)
	}
	return packages
}

func isInternal(path string) bool { return strings.Contains(path+"/", "/internal/") }

// isHidden reports whether a type is ours and another module cannot name it.
func isHidden(name *types.TypeName) bool {
	return name.Pkg() != nil && strings.HasPrefix(name.Pkg().Path(), module) && (!name.Exported() || isInternal(name.Pkg().Path()))
}

func qualified(o types.Object) string {
	if o.Pkg() == nil {
		return o.Name()
	}
	return strings.TrimPrefix(o.Pkg().Path(), module+"/") + "." + o.Name()
}

// goAPI describes types as another module sees them. The names of parameters and
// of hidden types are left out, since changing them breaks nobody.
type goAPI struct {
	surface

	// aliases holds the public names of hidden types.
	aliases map[*types.TypeName]string
}

func (api *goAPI) spell(typ types.Type) string {
	switch typ := types.Unalias(typ).(type) {
	case *types.Named:
		name := qualified(typ.Obj())
		if isHidden(typ.Obj()) {
			if name = api.aliases[typ.Obj()]; name == "" {
				return "hidden " + api.kind(typ)
			}
		}
		for arg := range typ.TypeArgs().Types() {
			name += "[" + api.spell(arg) + "]"
		}
		return name
	case *types.Basic:
		return types.Typ[typ.Kind()].Name() // A byte is a uint8.
	case *types.Pointer:
		return "*" + api.spell(typ.Elem())
	case *types.Slice:
		return "[]" + api.spell(typ.Elem())
	case *types.Array:
		return fmt.Sprintf("[%d]%s", typ.Len(), api.spell(typ.Elem()))
	case *types.Map:
		return "map[" + api.spell(typ.Key()) + "]" + api.spell(typ.Elem())
	case *types.Chan:
		return [...]string{types.SendRecv: "chan ", types.SendOnly: "chan<- ", types.RecvOnly: "<-chan "}[typ.Dir()] + api.spell(typ.Elem())
	case *types.Signature:
		params := api.spellAll(typ.Params())
		if typ.Variadic() {
			params += "..."
		}
		return strings.TrimSuffix("func("+params+") ("+api.spellAll(typ.Results())+")", " ()")
	case *types.Struct:
		return "struct"
	default:
		return typ.String()
	}
}

func (api *goAPI) spellAll(tuple *types.Tuple) string {
	var each []string
	for v := range tuple.Variables() {
		each = append(each, api.spell(v.Type()))
	}
	return strings.Join(each, ", ")
}

func (api *goAPI) kind(typ types.Type) string {
	if types.IsInterface(typ) {
		return "interface"
	}
	return api.spell(typ.Underlying())
}

// members adds the fields and methods that can be selected on a type, promoted ones included.
func (api *goAPI) members(name string, typ types.Type) {
	for receiver, of := range map[string]types.Type{"method": typ, "pointer method": types.NewPointer(typ)} {
		for method := range types.NewMethodSet(of).Methods() {
			// A pointer has its value's methods, which need no second line.
			if m := method.Obj(); m.Exported() && (of == typ || types.NewMethodSet(typ).Lookup(nil, m.Name()) == nil) {
				api.add("%s.%s %s %s", name, m.Name(), receiver, api.spell(m.Type()))
			}
		}
	}
	for _, candidate := range fieldNames(typ) {
		found, _, _ := types.LookupFieldOrMethod(typ, true, nil, candidate)
		field, ok := found.(*types.Var)
		if !ok {
			continue
		}
		api.add("%s.%s field %s", name, candidate, api.spell(field.Type()))
		// A struct with no public name is described where it is used.
		inner := field.Type()
		if array, ok := inner.(*types.Array); ok {
			inner = array.Elem()
		}
		if spelled := api.spell(inner); spelled == "struct" || spelled == "hidden struct" {
			api.members(name+"."+candidate, inner)
		}
	}
}

// fieldNames returns the exported fields of a struct and of those that it embeds.
func fieldNames(typ types.Type) (names []string) {
	if pointer, ok := typ.(*types.Pointer); ok {
		typ = pointer.Elem()
	}
	fields, ok := typ.Underlying().(*types.Struct)
	if !ok {
		return nil
	}
	for field := range fields.Fields() {
		if field.Exported() {
			names = append(names, field.Name())
		}
		if field.Embedded() {
			names = append(names, fieldNames(field.Type())...)
		}
	}
	return names
}

func (api *goAPI) object(o types.Object) {
	name := qualified(o)
	switch o := o.(type) {
	case *types.Const:
		api.add("%s const %s = %s", name, api.spell(o.Type()), o.Val().ExactString())
	case *types.Var:
		api.add("%s var %s", name, api.spell(o.Type()))
	case *types.Func:
		api.add("%s %s", name, api.spell(o.Type()))
	case *types.TypeName:
		api.add("%s type %s", name, api.kind(o.Type()))
		api.members(name, o.Type())
		// One more method breaks whoever implements an interface. Those of gRPC are meant to grow.
		if methods, ok := o.Type().Underlying().(*types.Interface); ok && api.implementable(methods) && !strings.HasPrefix(name, "api/node/") {
			api.add("%s needs %d methods", name, methods.NumMethods())
		}
	}
}

// implementable reports whether another module can write all of an interface's methods.
func (api *goAPI) implementable(methods *types.Interface) bool {
	for m := range methods.Methods() {
		if !m.Exported() || strings.Contains(api.spell(m.Type()), "hidden ") {
			return false
		}
	}
	return true
}

func TestReleasedGoNamesKeepTheirTypesAndValues(t *testing.T) {
	t.Parallel()
	api := goAPI{aliases: map[*types.TypeName]string{}}
	var exported []types.Object
	for _, pkg := range publicPackages(t) {
		for _, name := range pkg.Scope().Names() {
			o := pkg.Scope().Lookup(name)
			if !o.Exported() {
				continue
			}
			exported = append(exported, o)
			_, isType := o.(*types.TypeName)
			if target, ok := types.Unalias(o.Type()).(*types.Named); ok && isType && api.aliases[target.Obj()] == "" {
				api.aliases[target.Obj()] = qualified(o)
			}
		}
	}
	for _, o := range exported {
		api.object(o)
	}
	api.keeps(t, "go.txt")
}
