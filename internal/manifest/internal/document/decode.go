package document

import (
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/juneau-top/juneau-top/internal/text/nearest"
)

// maxFaults bounds the faults of one document, which aliases can multiply.
const maxFaults = 10_000

// Decoder fills structs by their json tags, as the API server would. The struct
// decides how a scalar is read, so "80" can be a port and 1.10 a label.
type Decoder struct {
	// Blank returns why a field may not be null or "", or else "". Fields that it
	// lets pass keep their zero value.
	Blank func(field string, null bool) string
	// Exact refuses a quoted number, and a bare number or boolean for a string, as
	// the API server does.
	Exact bool

	fields map[reflect.Type]map[string][]int
	faults []Fault
}

// Decode fills the struct that target points to, as far as it can.
func (d *Decoder) Decode(v Value, target any) []Fault {
	d.faults = nil
	d.value(v, reflect.ValueOf(target).Elem(), "")
	return d.faults
}

func (d *Decoder) add(fault Fault) {
	if len(d.faults) < maxFaults {
		d.faults = append(d.faults, fault)
	}
}

func (d *Decoder) expected(v Value, path, what string) {
	d.add(Fault{Line: v.node.Line, Field: path, Message: fmt.Sprintf("expected %s, found %s", what, v.describe())})
}

func (d *Decoder) value(v Value, out reflect.Value, path string) {
	if v.node.Kind == yaml.ScalarNode && v.Text() == "" {
		if message := d.Blank(path, v.IsNull()); message != "" {
			d.add(Fault{Line: v.node.Line, Field: path, Message: message, Blank: true})
			return
		}
	}
	if v.IsNull() {
		return
	}
	if out.Kind() == reflect.Pointer {
		out.Set(reflect.New(out.Type().Elem()))
		out = out.Elem()
	}
	switch target := out.Addr().Interface().(type) {
	case *intstr.IntOrString:
		if d.Exact {
			d.exactIntOrString(v, target, path)
			return
		}
		*target = intstr.FromString(v.Text())
		if n, err := strconv.ParseInt(v.Text(), 10, 32); err == nil {
			*target = intstr.FromInt32(int32(n))
		} else if v.node.Kind != yaml.ScalarNode {
			d.expected(v, path, "one name or number")
		}
		return
	case json.Unmarshaler:
		if text, err := json.Marshal(v.plain()); err != nil || target.UnmarshalJSON(text) != nil {
			d.expected(v, path, "a "+strings.ToLower(out.Type().Name()))
		}
		return
	}
	switch kind := out.Kind(); {
	case kind == reflect.Struct && v.IsMapping():
		d.structure(v, out, path)
	case kind == reflect.Map && v.IsMapping():
		d.mapping(v, out, path)
	case kind == reflect.Slice && v.IsList():
		// Never nil, since [] differs from an omitted list.
		out.Set(reflect.MakeSlice(out.Type(), len(v.node.Content), len(v.node.Content)))
		for i, item := range v.Items() {
			d.value(item, out.Index(i), path+"["+strconv.Itoa(i)+"]")
		}
	case kind == reflect.Struct:
		d.expected(v, path, "a mapping with fields such as "+d.examples(out.Type()))
	case kind == reflect.Map:
		d.expected(v, path, "a mapping")
	case kind == reflect.Slice:
		d.expected(v, path, "a list")
	case v.node.Kind != yaml.ScalarNode:
		d.expected(v, path, "a single value")
	default:
		d.scalar(v, out, path)
	}
}

func (d *Decoder) exactIntOrString(v Value, out *intstr.IntOrString, path string) {
	_, err := strconv.Atoi(v.Text())
	switch {
	case v.node.Kind != yaml.ScalarNode:
		d.expected(v, path, "one name or number")
	case v.isString() && err != nil:
		*out = intstr.FromString(v.Text())
	default:
		d.scalar(v, reflect.ValueOf(&out.IntVal).Elem(), path)
	}
}

func (d *Decoder) scalar(v Value, out reflect.Value, path string) {
	switch text := strings.TrimSpace(v.Text()); {
	case d.Exact && out.Kind() == reflect.String && !v.isString():
		d.add(Fault{Line: v.node.Line, Field: path, Message: fmt.Sprintf("Kubernetes wants a string here: write %s, in quotes", v.describe())})
	case d.Exact && out.CanInt() && v.isString():
		d.expected(v, path, "a number without quotes")
	case out.Kind() == reflect.String:
		out.SetString(v.Text())
	case out.Kind() == reflect.Bool:
		switch strings.ToLower(text) {
		case "true", "yes", "on":
			out.SetBool(true)
		case "false", "no", "off":
		default:
			d.expected(v, path, "true or false")
		}
	case out.CanInt():
		// kubectl reads 010 as eight. Only a file's mode is written so on purpose.
		if len(text) > 1 && text[0] == '0' && !strings.HasSuffix(strings.ToLower(path), "mode") {
			d.expected(v, path, "a number without a leading zero, which YAML reads as octal")
		} else if n, err := strconv.ParseInt(strings.TrimSuffix(text, ".0"), 0, out.Type().Bits()); err != nil {
			d.expected(v, path, fmt.Sprintf("a whole number of at most %d bits", out.Type().Bits()))
		} else {
			out.SetInt(n)
		}
	default:
		d.expected(v, path, out.Type().String())
	}
}

func (d *Decoder) structure(v Value, out reflect.Value, path string) {
	fields := d.fieldsOf(out.Type())
	child := func(key string) string { return strings.TrimPrefix(path+"."+key, ".") }
	for key, value := range d.distinct(v, child) {
		if index, ok := fields[key.Value]; ok {
			field := out.FieldByIndex(index)
			field.SetZero()
			d.value(value, field, child(key.Value))
		} else if len(d.faults) < maxFaults {
			known := slices.Sorted(maps.Keys(fields))
			message := nearest.Unknown("field", key.Value, known).Error()
			d.add(Fault{Line: key.Line, Field: child(key.Value), Message: message, Unknown: true, Misspelt: len(nearest.Matches(key.Value, known)) > 0})
		}
	}
}

func (d *Decoder) mapping(v Value, out reflect.Value, path string) {
	out.Set(reflect.MakeMap(out.Type()))
	child := func(key string) string { return path + "[" + key + "]" }
	for key, value := range d.distinct(v, child) {
		item := reflect.New(out.Type().Elem()).Elem()
		d.value(value, item, child(key.Value))
		out.SetMapIndex(reflect.ValueOf(key.Value).Convert(out.Type().Key()), item)
	}
}

// distinct yields a mapping's entries, and reports those that repeat a key.
func (d *Decoder) distinct(v Value, child func(key string) string) iter.Seq2[*yaml.Node, Value] {
	return func(yield func(*yaml.Node, Value) bool) {
		lines := map[string]int{}
		for key, value := range v.entries() {
			if first, seen := lines[key.Value]; seen {
				message := fmt.Sprintf("is given twice, first on line %d", first)
				if child(key.Value) == "kind" {
					message += ": separate objects with a line of ---"
				}
				d.add(Fault{Line: key.Line, Field: child(key.Value), Message: message, Repeated: true})
			} else {
				lines[key.Value] = key.Line
			}
			if !yield(key, value) {
				return
			}
		}
	}
}

// fieldsOf maps a struct's JSON names to its fields, those of inlined structs too.
func (d *Decoder) fieldsOf(t reflect.Type) map[string][]int {
	if fields, ok := d.fields[t]; ok {
		return fields
	}
	fields := map[string][]int{}
	for f := range t.Fields() {
		switch name, _, _ := strings.Cut(f.Tag.Get("json"), ","); {
		case name == "" && f.Anonymous:
			for name, index := range d.fieldsOf(f.Type) {
				fields[name] = slices.Concat(f.Index, index)
			}
		case name != "" && name != "-":
			fields[name] = f.Index
		}
	}
	if d.fields == nil {
		d.fields = map[reflect.Type]map[string][]int{}
	}
	d.fields[t] = fields
	return fields
}

// examples lists the first few fields of a struct.
func (d *Decoder) examples(t reflect.Type) string {
	fields := d.fieldsOf(t)
	names := slices.SortedFunc(maps.Keys(fields), func(a, b string) int { return slices.Compare(fields[a], fields[b]) })
	return strings.Join(names[:min(len(names), 3)], ", ")
}

// plain returns a value for json.Marshal, which serves the types that read themselves:
// times, quantities and raw values. All of them take any scalar but a boolean as a string.
func (v Value) plain() any {
	switch {
	case v.IsNull():
		return nil
	case v.IsList():
		items := []any{}
		for _, item := range v.Items() {
			items = append(items, item.plain())
		}
		return items
	case v.IsMapping():
		fields := map[string]any{}
		for key, value := range v.entries() {
			fields[key.Value] = value.plain()
		}
		return fields
	case v.node.ShortTag() == "!!bool":
		return strings.EqualFold(v.Text(), "true")
	}
	return v.Text()
}
