package policies

import (
	"maps"
	"slices"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// subject is a Pod, an object with rules, or anything else that a node has a problem with.
type subject struct {
	name string
	// pod is nil for the others, and ref zero for what the model lacks.
	pod *policy.Pod
	ref policy.Ref
	// layers are a Pod's, by direction, audited objects included, and enforced are those without.
	layers, enforced [2][]policy.Layer
	// pods, rules and hits are an object's.
	pods, rules, hits uint64
	// modes has that of each object of a Pod, unless its node audits them all.
	modes    map[policy.Ref]string
	mode     string
	problems []*nodev1.Problem
	stale    bool
}

// subjects lists the Pods of the picked nodes, and every object.
func (s *state) subjects() (pods, objects []subject) {
	policed := map[policy.Ref][]string{}
	unlisted := maps.Clone(s.problems)
	all := s.model.Objects()
	for _, object := range all {
		pod, ok := object.(*policy.Pod)
		if !ok {
			continue
		}
		delete(unlisted, pod.Ref().String())
		node, picked := s.nodes[pod.Node]
		if !picked || !s.scope.Selects(pod) {
			continue
		}
		p := subject{name: string(pod.Name), pod: pod, mode: s.podMode(pod), stale: node.Err != nil, problems: s.problems[pod.Ref().String()]}
		modes := map[policy.Ref]string{}
		for _, dir := range policy.Directions() {
			p.layers[dir], p.enforced[dir] = s.model.IntendedLayers(pod, dir), s.model.Layers(pod, dir)
			for _, layer := range p.layers[dir] {
				for _, owner := range layer.Owners {
					modes[owner] = s.mode(pod, layer.Kind, owner)
				}
			}
		}
		for owner, mode := range modes {
			policed[owner] = append(policed[owner], mode)
		}
		if s.model.NodeAudit(pod) == nil {
			p.modes = modes
		}
		pods = append(pods, p)
	}
	for _, object := range all {
		if _, ok := policy.RulesOf(object); !ok {
			continue
		}
		ref := object.Ref()
		o := subject{name: ref.String(), ref: ref, pods: uint64(len(policed[ref])), mode: common(policed[ref]), problems: s.problems[ref.String()]}
		if s.objectAudit(ref) != "" {
			o.mode = "audit"
		}
		for _, step := range s.objectSteps(ref) {
			if step.rule != nil {
				o.rules, o.hits = o.rules+1, o.hits+step.hits
			}
		}
		delete(unlisted, o.name)
		// Of a namespace, those that apply to no Pod are listed too: that may be their fault.
		if s.scope == nil || o.pods > 0 || s.scope.Selector() == "" && ref.Namespace == s.scope.Namespace() {
			objects = append(objects, o)
		}
	}
	for name, problems := range unlisted {
		objects = append(objects, subject{name: name, problems: problems})
	}
	return pods, objects
}

func (s subject) owners() (owners []policy.Ref) {
	for _, layer := range slices.Concat(s.layers[:]...) {
		owners = append(owners, layer.Owners...)
	}
	slices.SortFunc(owners, policy.Ref.Compare)
	return slices.Compact(owners)
}

func (s subject) steps(in *state) []step {
	if s.pod == nil {
		return in.objectSteps(s.ref)
	}
	return append(in.podSteps(s.pod, policy.Ingress), in.podSteps(s.pod, policy.Egress)...)
}

// health is ordered from good to bad.
type health uint64

const (
	healthy health = iota
	warned
	failed
)

var healthNames = []filter.EnumValue{{Number: uint64(healthy), Label: "ok"}, {Number: uint64(warned), Label: "warning"}, {Number: uint64(failed), Label: "failed"}}

func faulty(layer policy.Layer) bool { return layer.Fault != "" }

func (s subject) health() health {
	switch {
	case slices.ContainsFunc(s.enforced[policy.Ingress], faulty), slices.ContainsFunc(s.enforced[policy.Egress], faulty),
		slices.ContainsFunc(s.problems, func(p *nodev1.Problem) bool { return !p.GetWarning() }):
		return failed
	case len(s.problems) > 0:
		return warned
	}
	return healthy
}

func (s subject) drawHealth() screen.Line {
	return [...]screen.Line{
		healthy: screen.Text(screen.Dim, "ok"), warned: screen.Text(screen.Warn, "! warning"), failed: screen.Text(screen.Drop, "✗ failed"),
	}[s.health()]
}

func podTable(console view.Console) *table.Table[subject] {
	node := func(s subject) string { return s.pod.Node }
	return newTable(console, table.Config[subject]{
		Title: "Policy by Pod", Noun: "Pod",
		Columns: []table.Column[subject]{
			table.Name("POD", subjectName).Shrunk(24), table.Name("NODE", node).Shrunk(12).Dropped(2),
			addressColumn(),
			directionColumn("INGRESS", policy.Ingress), directionColumn("EGRESS", policy.Egress),
		},
		Empty: view.NoPods(console),
	}, table.TextField("pod", filter.Pod, subjectName), table.TextField("node", filter.Text, node),
		table.TextField("policy", filter.Names, func(s subject) string { return policy.JoinRefs(s.owners()) }))
}

// addressColumn shows a Pod's address of each family. A narrow screen shows the first.
func addressColumn() table.Column[subject] {
	cell := func(families ...policy.Family) func(subject) screen.Line {
		return func(s subject) (line screen.Line) {
			for _, family := range families {
				if addr := s.pod.Address(family); addr.IsValid() {
					line = line.Join(screen.Pad(min(len(line), 1))).AddName(screen.Dim, addr.String())
				}
			}
			return line
		}
	}
	return table.Column[subject]{Title: "ADDRESS", Drop: 1, Min: addressesWidth, Firm: true, Cell: cell(policy.Families()...), Terse: cell(0)}
}

// addressesWidth holds any IPv4 address, and both ends of an IPv6 one.
const addressesWidth = len("255.255.255.255 2001…:9f31")

// directionColumn names the objects that have a say in one direction.
func directionColumn(title string, dir policy.Direction) table.Column[subject] {
	cell := func(s subject) (line screen.Line) {
		if slices.ContainsFunc(s.enforced[dir], faulty) {
			return screen.Text(screen.Drop, "✗ fails closed")
		}
		for _, layer := range s.layers[dir] {
			switch {
			case layer.Open:
				continue
			case line != nil:
				line = line.Add(screen.Dim, " › ")
			}
			for i, owner := range layer.Owners {
				if i > 0 {
					line = line.Add(screen.Plain, ",")
				}
				if line = line.AddName(screen.Plain, owner.Name); s.modes[owner] == "audit" {
					line = line.Add(screen.Warn, " (audit)")
				}
			}
		}
		if line == nil {
			return screen.Text(screen.Dim, "open")
		}
		if layers := s.layers[dir]; len(layers) == 1 && layers[0].Kind == policy.LayerNetworkPolicy && layers[0].Defers {
			// Only allow-lists apply.
			return screen.Text(screen.Dim, "open, and ").Join(line)
		}
		return line
	}
	return table.Text(title, func(s subject) string { return cell(s).String() }).Drawn(cell).Shrunk(16)
}

func objectTable(console view.Console) *table.Table[subject] {
	pods, hits := func(s subject) uint64 { return s.pods }, func(s subject) uint64 { return s.hits }
	return newTable(console, table.Config[subject]{
		Title: "Policy by object", Noun: "object",
		Columns: []table.Column[subject]{
			table.Name("OBJECT", subjectName).Shrunk(24), table.Count("PODS", pods).Dropped(2),
			table.Count("RULES", func(s subject) uint64 { return s.rules }).Dropped(1), table.Count("HITS", hits),
		},
		Empty: screen.Empty{Why: "No policy is in force", Advice: "Every flow is allowed. Press b for the Pods."},
	}, table.TextField("policy", filter.Names, subjectName), table.NumberField("pods", filter.Number, pods), table.NumberField("hits", filter.Number, hits))
}

func subjectName(s subject) string { return s.name }

// newTable adds what Pods and objects have in common.
func newTable(console view.Console, config table.Config[subject], fields ...table.Field[subject]) *table.Table[subject] {
	mode, health := func(s subject) string { return s.mode }, func(s subject) uint64 { return uint64(s.health()) }
	config.ID, config.Sort, config.Faded = subjectName, config.Columns[0].Title, func(s subject) bool { return s.stale }
	config.Columns = append(config.Columns,
		table.Text("MODE", mode).Drawn(func(s subject) screen.Line { return drawMode(s.mode) }).Dropped(3),
		table.Column[subject]{Title: "STATE", Cell: subject.drawHealth, Compare: table.By(health), Descending: true})
	config.Language = table.Fields(nil, append(fields,
		table.TextField("mode", filter.Text, mode), table.NumberField("state", filter.Enum, health, healthNames...))...)
	return table.New(console, config)
}
