// Package netpolcases gives tests the NetworkPolicy truth tables: scenes that
// policy-assistant (kubernetes-sigs/network-policy-api) generated, with the
// verdicts of that project's engine. The data is not part of this repository.
package netpolcases

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/juneau-top/juneau-top/internal/manifest"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// Variable is the environment variable that names the file of scenes.
const Variable = "JUNEAU_NETPOL_CASES"

// Scene is a cluster at one moment, and who reaches whom in it.
type Scene struct {
	// Name is CASE/STEP. The steps of a case follow each other as changes.
	Name string
	// Manifest is a List in JSON, and Objects is what it loads to.
	Manifest []byte
	Objects  []policy.Object
	// Pods is sorted by name.
	Pods     []*policy.Pod
	Verdicts []Verdict
}

// Verdict says whether a new flow passes both of its ends.
type Verdict struct {
	From, To *policy.Pod
	Family   policy.Family
	Protocol policy.Protocol
	Port     uint16
	Allowed  bool
}

// String names the flow.
func (v Verdict) String() string {
	return fmt.Sprintf("%s to %s on %s/%d over %s", v.From.Name, v.To.Name, v.Protocol, v.Port, v.Family)
}

// Load returns every scene, in the order of the file. It skips the test when
// [Variable] is not set.
func Load(tb testing.TB) []Scene {
	tb.Helper()
	return load(tb, named(tb))
}

// LoadDualStack is Load for dual-stack.jsonl, which lies beside that file. Its scenes are random
// policies over dual-stack Pods, with the verdicts of kubernetes-sigs/kube-network-policies in both families.
func LoadDualStack(tb testing.TB) []Scene {
	tb.Helper()
	return loadBeside(tb, "dual-stack.jsonl")
}

// LoadTiers is LoadDualStack for tiers.jsonl, whose scenes also have ClusterNetworkPolicies of both tiers.
func LoadTiers(tb testing.TB) []Scene {
	tb.Helper()
	return loadBeside(tb, "tiers.jsonl")
}

// LoadAnalyzer is Load for analyzer.jsonl, which has the tests and verdicts of np-guard/netpol-analyzer.
func LoadAnalyzer(tb testing.TB) []Scene {
	tb.Helper()
	return loadBeside(tb, "analyzer.jsonl")
}

// LoadAnalyzerAdmin is LoadAnalyzer for that project's tests of AdminNetworkPolicy and BaselineAdminNetworkPolicy.
func LoadAnalyzerAdmin(tb testing.TB) []Scene {
	tb.Helper()
	return loadBeside(tb, "analyzer-admin.jsonl")
}

func loadBeside(tb testing.TB, name string) []Scene {
	tb.Helper()
	return load(tb, filepath.Join(filepath.Dir(named(tb)), name))
}

func named(tb testing.TB) string {
	tb.Helper()
	path := os.Getenv(Variable)
	if path == "" {
		tb.Skipf("%s does not name the truth tables", Variable)
	}
	return path
}

func load(tb testing.TB, path string) []Scene {
	tb.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		tb.Fatalf("%s: %v", Variable, err)
	}
	var scenes []Scene
	for line := range bytes.Lines(data) {
		scene, err := parse(line)
		if err != nil {
			tb.Fatalf("%s:%d: %v", path, len(scenes)+1, err)
		}
		scenes = append(scenes, scene)
	}
	if len(scenes) == 0 {
		tb.Fatalf("%s holds no scene", path)
	}
	return scenes
}

func parse(line []byte) (Scene, error) {
	var in struct {
		Name    string           `json:"name"`
		Objects json.RawMessage  `json:"objects"`
		Pods    []policy.PodName `json:"pods"`
		// Expect holds a table for each probe, such as tcp/80, and Expect6 the same over IPv6.
		Expect  map[string][]string `json:"expect"`
		Expect6 map[string][]string `json:"expect6"`
	}
	if err := json.Unmarshal(line, &in); err != nil {
		return Scene{}, err
	}
	scene := Scene{Name: in.Name, Manifest: fmt.Appendf(nil, `{"apiVersion":"v1","kind":"List","items":%s}`, in.Objects)}
	bundle, err := manifest.Load([]string{"-"}, bytes.NewReader(scene.Manifest))
	if err != nil {
		return Scene{}, err
	}
	scene.Objects = bundle.Objects
	model := bundle.Model()
	for _, name := range in.Pods {
		if model.Pods[name] == nil {
			return Scene{}, fmt.Errorf("no Pod %s is among the objects", name)
		}
		scene.Pods = append(scene.Pods, model.Pods[name])
	}
	tables := map[policy.Family]map[string][]string{policy.IPv4: in.Expect, policy.IPv6: in.Expect6}
	for _, family := range policy.Families() {
		for _, probe := range slices.Sorted(maps.Keys(tables[family])) {
			if err := scene.addTable(family, probe, tables[family][probe]); err != nil {
				return Scene{}, fmt.Errorf("%s over %s: %w", probe, family, err)
			}
		}
	}
	return scene, nil
}

// addTable takes a row for each source, with a character for each destination.
func (s *Scene) addTable(family policy.Family, probe string, rows []string) error {
	name, number, _ := strings.Cut(probe, "/")
	protocol, err := policy.ParseProtocol(name)
	if err != nil {
		return err
	}
	port, err := strconv.ParseUint(number, 10, 16)
	if err != nil {
		return err
	}
	if n := len(s.Pods); len(rows) != n || slices.ContainsFunc(rows, func(row string) bool { return len(row) != n }) {
		return fmt.Errorf("the table is not %d by %[1]d", n)
	}
	for from, row := range rows {
		for to, cell := range row {
			switch cell {
			case '.', 'X':
				s.Verdicts = append(s.Verdicts, Verdict{s.Pods[from], s.Pods[to], family, protocol, uint16(port), cell == '.'})
			case '-':
			default:
				return fmt.Errorf("unknown verdict %q", cell)
			}
		}
	}
	return nil
}
