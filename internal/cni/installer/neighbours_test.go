//go:build linux

package installer

import (
	"context"
	"encoding/json"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fsnotify/fsnotify"
	"google.golang.org/grpc"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

const multusStandIn = "00-multus" + standInSuffix

// firstFile returns the first configuration that does not begin with skip, as Multus and Istio choose theirs.
func firstFile(dir, skip string) (name, content string) {
	all := read(dir)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if isConfiguration(name) && (skip == "" || !strings.HasPrefix(name, skip)) {
			return name, all[name]
		}
	}
	return "", ""
}

func thinMultus(master string) string {
	return `{"cniVersion": "0.3.1", "name": "multus-cni-network", "type": "multus", "delegates": [` + "\n" + strings.TrimSpace(master) + "\n]}\n"
}

// startThinMultus does what its entrypoint does with --multus-conf-file=auto.
func startThinMultus(t *testing.T, dir string) {
	_, master := firstFile(dir, multusFile)
	files{multusFile: thinMultus(master)}.write(t, dir)
}

// startIstio adds Istio's plugin to the end of the first conflist, and formats that anew.
func startIstio(t *testing.T, dir string) {
	name, content := firstFile(dir, "")
	var network map[string]any
	must(t, json.Unmarshal([]byte(content), &network))
	network["plugins"] = append(network["plugins"].([]any), map[string]string{"name": "istio-cni", "type": "istio-cni"})
	text, err := json.MarshalIndent(network, "", "  ")
	must(t, err)
	files{name: string(text)}.write(t, dir)
}

// expectRun compares the plugins that a Pod's start would run, Multus's delegates included.
func expectRun(t *testing.T, dir, want string) {
	t.Helper()
	type network struct {
		Type               string
		Plugins, Delegates []network
	}
	var run func(network) []string
	run = func(n network) []string {
		types := strings.Fields(n.Type)
		for _, inner := range slices.Concat(n.Plugins, n.Delegates) {
			types = append(types, run(inner)...)
		}
		return types
	}
	var first network
	name, content := firstFile(dir, "")
	must(t, json.Unmarshal([]byte(content), &first))
	if got := strings.Join(run(first), " "); got != want {
		t.Fatalf("%s runs %q, want %q", name, got, want)
	}
}

func TestThinMultusNeverNests(t *testing.T) {
	for name, c := range map[string]struct{ content, kind string }{"10.conflist": {primary, "ptp"}, "10.conf": {plain, "bridge"}} {
		for _, first := range []string{"Multus", "Juneau"} {
			t.Run(name+" and "+first+" first", func(t *testing.T) {
				in, self := newInstaller(t)
				files{name: c.content}.write(t, in.ConfDir)
				if first == "Juneau" {
					must(t, in.once(self))
				}
				for range 3 {
					startThinMultus(t, in.ConfDir)
					must(t, in.once(self))
					expectRun(t, in.ConfDir, "multus "+c.kind+" juneau-cni")
				}
				must(t, in.Uninstall(false))
				expectRun(t, in.ConfDir, "multus "+c.kind)
				if first == "Multus" {
					files{name: c.content, multusFile: thinMultus(c.content)}.expect(t, in.ConfDir)
				}
			})
		}
	}
}

func TestNestingOfTheFirstReleaseIsUndone(t *testing.T) {
	for restarts := range 4 {
		for _, upgrade := range []bool{true, false} {
			in, self := newInstaller(t)
			files{"10.conflist": primary}.write(t, in.ConfDir)
			for range 1 + restarts {
				startThinMultus(t, in.ConfDir)
				wrapped := `{"cniVersion":"0.3.1","name":"multus-cni-network","plugins":[` + read(in.ConfDir)[multusFile] + `,{"type":"juneau-cni"}]}`
				files{multusStandIn: wrapped}.write(t, in.ConfDir)
			}
			if upgrade {
				must(t, in.once(self))
				files{"10.conflist": primary, multusFile: thinMultus(chained)}.expect(t, in.ConfDir)
			}
			must(t, in.Uninstall(false))
			files{"10.conflist": primary, multusFile: thinMultus(primary)}.expect(t, in.ConfDir)
		}
	}
}

func TestThickMultusKeepsTheFileThatItDelegatesTo(t *testing.T) {
	shim := func(master string) string {
		return `{"cniVersion":"0.3.1","name":"multus-cni-network","type":"multus-shim","clusterNetwork":"/host/etc/cni/net.d/` + master + `"}`
	}
	in, self := newInstaller(t)
	files{"10.conf": plain}.write(t, in.ConfDir)
	for range 3 {
		must(t, in.once(self))
		master, _ := firstFile(in.ConfDir, "00-multus")
		files{multusFile: shim(master)}.write(t, in.ConfDir)
		must(t, in.once(self))
		expectRun(t, in.ConfDir, "multus-shim juneau-cni")
		if read(in.ConfDir)[master] != standIn {
			t.Fatalf("Multus delegates to %s, which is gone", master)
		}
	}
	must(t, in.Uninstall(false))
	files{"10.conf": plain, multusFile: shim("10.conf")}.expect(t, in.ConfDir)
}

func TestUninstallCleansCopiesThatOthersMade(t *testing.T) {
	multusList := func(master, more string) string {
		return `{"cniVersion":"1.0.0","name":"m","plugins":[` + thinMultus(master)[:len(thinMultus(master))-1] + more + `]}`
	}
	in, _ := newInstaller(t)
	files{
		"00-multus.conflist": multusList(chained, `,{"type":"juneau-cni"}`), "10.conflist.cilium_bak": chained, "20.conflist.old": chained,
		"30" + standInSuffix + ".cilium_bak": standIn, ".juneau-cni-1.tmp": chained,
	}.write(t, in.ConfDir)
	must(t, in.Uninstall(false))
	files{"00-multus.conflist": multusList(primary, ""), "10.conflist.cilium_bak": primary, "20.conflist.old": primary}.expect(t, in.ConfDir)
}

func TestUninstallFailsWhileAFileNamesThePlugin(t *testing.T) {
	for name, content := range map[string]string{
		"10.conf":      `{"name":"a","type":"meta","networks":[` + chained + `]}`,
		"10.conflist":  chained[:len(chained)-3],
		"10.saved":     chained,
		"00-shim.conf": `{"name":"a","type":"multus-shim","clusterNetwork":"/gone` + standInSuffix + `"}`,
	} {
		in, _ := newInstaller(t)
		installed := files{pluginType: "new", "juneau-node": "new"}
		installed.write(t, in.BinDir)
		files{name: content}.write(t, in.ConfDir)
		if err := in.Uninstall(true); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: got %v", name, err)
		}
		installed.expect(t, in.BinDir)
	}
}

func TestIstiosPluginStaysInTheStandIn(t *testing.T) {
	in, self := newInstaller(t)
	files{"10.conf": plain}.write(t, in.ConfDir)
	must(t, in.once(self))
	startIstio(t, in.ConfDir)
	istios := read(in.ConfDir)
	must(t, in.once(self))
	istios.expect(t, in.ConfDir)

	files{"10.conf": strings.Replace(plain, "bridge", "ptp", 1)}.write(t, in.ConfDir)
	must(t, in.once(self))
	expectRun(t, in.ConfDir, "ptp juneau-cni istio-cni")
}

// listeningAgent passes on the installer's reports.
type listeningAgent struct {
	nodev1.UnimplementedSandboxServer
	problems chan string
}

func (a listeningAgent) ReportInstall(ctx context.Context, req *nodev1.ReportInstallRequest) (*nodev1.ReportInstallResponse, error) {
	select {
	case a.problems <- req.GetProblem():
	case <-ctx.Done():
	}
	return &nodev1.ReportInstallResponse{}, nil
}

// runReporting runs the installer as after an upgrade. await returns at a report
// that has the given text, or that has no problem if the text is empty.
func runReporting(t *testing.T, in Installer, self string) (await func(text string)) {
	files{markerName: ""}.write(t, in.BinDir)
	dir, err := os.MkdirTemp("", "cni") // A test's own folder can be too long for a socket.
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	in.Socket = filepath.Join(dir, "s")
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", in.Socket)
	must(t, err)
	agent, server := listeningAgent{problems: make(chan string)}, grpc.NewServer()
	nodev1.RegisterSandboxServer(server, agent)
	go server.Serve(listener) //nolint:errcheck // It ends with Stop.
	done := make(chan error)
	go func() { done <- in.Run(t.Context(), self) }()
	t.Cleanup(func() { <-done; server.Stop() })
	return func(text string) {
		t.Helper()
		for timeout, last := time.After(20*time.Second), "no report"; last != text && (text == "" || !strings.Contains(last, text)); {
			select {
			case last = <-agent.problems:
			case <-timeout:
				t.Fatalf("the agent last heard %q, want %q", last, text)
			}
		}
	}
}

func TestAgentHearsOfWrongFolders(t *testing.T) {
	in, self := newInstaller(t)
	files{}.write(t, in.ConfDir)
	await := runReporting(t, in, self)
	await("the runtime reads another folder")
	files{"10.conflist": primary}.write(t, in.ConfDir)
	await(`10.conflist runs "ptp", which is not in the folder of plugins`)
	files{"ptp": ""}.write(t, in.BinDir)
	await("")
}

func TestAgentHearsWhyTheInstallerEnds(t *testing.T) {
	in, self := newInstaller(t)
	runReporting(t, in, self+"-missing")("no such file")
}

func TestInstallerBacksOffFromExclusiveCilium(t *testing.T) {
	const name, cilium = "05-cilium.conflist", `{"cniVersion":"0.3.1","name":"cilium","plugins":[{"type":"cilium-cni"}]}`
	in, self := newInstaller(t)
	files{name: cilium}.write(t, in.ConfDir)
	watcher, err := fsnotify.NewWatcher()
	must(t, err)
	must(t, watcher.Add(in.ConfDir))
	var restored atomic.Int32
	stopped := make(chan struct{})
	t.Cleanup(func() { watcher.Close(); <-stopped })
	go func() {
		defer close(stopped)
		for range watcher.Events {
			if path := filepath.Join(in.ConfDir, name); read(in.ConfDir)[name] != cilium {
				restored.Add(1)
				_ = replace(path, strings.NewReader(cilium), func(*os.File) error { return nil }) // The next event tries again.
			}
		}
	}()
	began, await := time.Now(), runReporting(t, in, self)
	for restored.Load() < freeRewrites+2 {
		await("keeps taking the plugin out of 05-cilium.conflist: let it share the folder, with cni.exclusive=false")
	}
	// A slow machine only lengthens this.
	if took := time.Since(began); took < firstPause {
		t.Errorf("Cilium had to restore its file %d times in %v", restored.Load(), took)
	}
}

func TestPausesGrowUntilAnEditLasts(t *testing.T) {
	var r rewrites
	var pauses []time.Duration
	now := time.Now()
	for range freeRewrites + 6 {
		pause := r.note(now, true)
		pauses, now = append(pauses, pause/time.Second), now.Add(pause+time.Millisecond)
	}
	if want := []time.Duration{0, 0, 0, 0, 0, 1, 2, 4, 8, 16, 16}; !slices.Equal(pauses, want) {
		t.Errorf("paused for %d seconds, want %d", pauses, want)
	}
	if r.note(now, false); r.conflict("a") == nil {
		t.Error("the conflict is over before the edit has lasted")
	}
	if r.note(now.Add(settled), false); r.conflict("a") != nil || r.note(now.Add(settled), true) != 0 {
		t.Error("the conflict outlasts the edit")
	}
}
