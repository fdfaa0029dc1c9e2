package report

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/charmbracelet/lipgloss"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/cli/output"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

// nodeStatus is what `status` says of a node. Scripts rely on the field names.
type nodeStatus struct {
	Node  string `json:"node"`
	Epoch uint32 `json:"epoch"`
	Mode  string `json:"mode"`
	// BreakGlassSince is set while `juneau-node mode audit` holds the node open.
	BreakGlassSince time.Time    `json:"break_glass_since,omitzero"`
	Audited         []auditedPod `json:"audited"`
	Version         string       `json:"version"`
	Revision        string       `json:"revision"`
	Pods            int          `json:"pods"`
	// Unhooked names the Pods of the node that no program sees.
	Unhooked    []string          `json:"unhooked"`
	Lost        uint64            `json:"lost"`
	LostByStage map[string]uint64 `json:"lost_by_stage"`
	Programs    []programStatus   `json:"programs"`
	Maps        []mapStatus       `json:"maps"`
	Problems    []problem         `json:"problems"`
	Engines     []policyEngine    `json:"policy_engines,omitempty"`
	// Outcomes counts what became of the flows of the node's present Pods, by the step's name.
	Outcomes map[string]uint64 `json:"outcomes,omitempty"`
	// KernelDrops is absent unless the agent watches for the kernel's own drops.
	KernelDrops *kernelDrops `json:"kernel_drops,omitempty"`
	// History is absent unless the agent keeps it on disk.
	History *historyStatus `json:"history,omitempty"`
	Remotes []remoteStatus `json:"remote_clusters,omitempty"`
	// WithoutAgent is the same for every node. A row of its own would pass for a node's with older scripts.
	WithoutAgent someNodes `json:"nodes_without_agent,omitzero"`
}

// EngineCaution says what follows from finding another policy engine.
func EngineCaution(engine string) string {
	kinds := "NetworkPolicy and cluster policy"
	if engine == "kube-router" || engine == "Azure NPM" {
		kinds = "NetworkPolicy"
	}
	return "may enforce " + kinds + " too: audit and break glass do not lift it, and its drops show only as the kernel's"
}

type policyEngine struct {
	Name     string `json:"name"`
	Evidence string `json:"evidence"`
}

// maxNamed bounds a list of nodes.
const maxNamed = 20

// someNodes counts nodes, and names the first of them.
type someNodes struct {
	Count int      `json:"count"`
	Names []string `json:"names"`
}

// IsZero has an empty list left out of JSON.
func (n someNodes) IsZero() bool { return n.Count == 0 }

func (n someNodes) String() string {
	names := text.Safe(strings.Join(n.Names, ", "))
	if more := n.Count - len(n.Names); more > 0 {
		return names + " and " + text.Number(more) + " more"
	}
	return names
}

// auditedPod is a Pod with objects that are not enforced for it.
type auditedPod struct {
	Pod      string   `json:"pod"`
	Objects  []string `json:"objects"`
	Verdicts uint64   `json:"verdicts"`
	workload policy.Workload
}

// auditedLines gives one line to the replicas of a workload that have the same objects audited.
func auditedLines(c *palette, pods []auditedPod) []string {
	type group struct {
		name, objects string
		pods          int
		verdicts      uint64
	}
	var groups []*group
	byKey := map[[2]string]*group{}
	for _, a := range pods {
		objects := strings.Join(a.Objects, ", ")
		key := [2]string{cmp.Or(string(a.workload), a.Pod), objects}
		g := byKey[key]
		if g == nil {
			g = &group{name: a.Pod, objects: objects}
			byKey[key], groups = g, append(groups, g)
		}
		if g.pods, g.verdicts = g.pods+1, g.verdicts+a.Verdicts; g.pods > 1 {
			g.name = policy.Describe(a.workload.Ref()) + " (" + text.Count(g.pods, "Pod") + ")"
		}
	}
	return text.Names(groups, func(g *group) string {
		return fmt.Sprintf("%s %s: %s (%s)", c.warn.Render("!"), text.Safe(g.name), text.Safe(g.objects), text.Count(g.verdicts, "audit verdict"))
	})
}

type programStatus struct {
	Name         string `json:"name"`
	ID           uint32 `json:"id"`
	Instructions uint32 `json:"instructions"`
	Attachments  uint32 `json:"attachments"`
	RunCount     uint64 `json:"run_count,omitempty"`
	RunTime      uint64 `json:"run_time_ns,omitempty"`
}

type mapStatus struct {
	Name       string `json:"name"`
	Entries    uint32 `json:"entries"`
	MaxEntries uint32 `json:"max_entries"`
}

type problem struct {
	Object  string `json:"object"`
	Message string `json:"message"`
	Warning bool   `json:"warning"`
}

func newNodeStatus(r *nodev1.StatusResponse) nodeStatus {
	s := nodeStatus{
		Node: r.GetNode(), Epoch: r.GetEpoch(), Version: r.GetVersion(), Revision: r.GetRevision(), Pods: len(r.GetEndpoints()),
		Mode: strings.ToLower(strings.TrimPrefix(r.GetMode().String(), "MODE_")),
		// Empty rather than null, so that scripts can iterate.
		Audited: []auditedPod{}, Unhooked: []string{}, LostByStage: map[string]uint64{}, Programs: []programStatus{}, Maps: []mapStatus{}, Problems: []problem{},
	}
	if r.GetObserving() {
		s.Mode = "observe"
	}
	if since := r.GetBreakGlassSince(); since != 0 {
		s.BreakGlassSince = time.Unix(0, since).UTC()
	}
	for _, e := range r.GetEndpoints() {
		if len(e.GetAudited()) > 0 {
			pod := auditedPod{Pod: e.GetPod(), Objects: e.GetAudited(), workload: policy.Workload(e.GetWorkload())}
			for _, n := range e.GetAudits() {
				pod.Verdicts += n
			}
			s.Audited = append(s.Audited, pod)
		}
		if e.GetId() == 0 {
			s.Unhooked = append(s.Unhooked, e.GetPod())
		}
	}
	s.Outcomes = outcomes(r)
	s.KernelDrops = newKernelDrops(r)
	s.History = newHistoryStatus(r.GetHistory())
	s.Remotes = newRemoteStatuses(r)
	for _, l := range r.GetLosses() {
		s.Lost += l.GetCount()
		s.LostByStage[event.StageName(l.GetStage())] += l.GetCount()
	}
	for _, p := range r.GetPrograms() {
		s.Programs = append(s.Programs, programStatus{p.GetName(), p.GetId(), p.GetVerifiedInstructions(), p.GetAttachments(), p.GetRunCount(), p.GetRunTimeNs()})
	}
	for _, m := range r.GetMaps() {
		s.Maps = append(s.Maps, mapStatus{m.GetName(), m.GetEntries(), m.GetMaxEntries()})
	}
	for _, p := range r.GetProblems() {
		s.Problems = append(s.Problems, problem{p.GetObject(), p.GetMessage(), p.GetWarning()})
	}
	for _, e := range r.GetPolicyEngines() {
		s.Engines = append(s.Engines, policyEngine{e.GetName(), e.GetEvidence()})
	}
	return s
}

func outcomes(r *nodev1.StatusResponse) map[string]uint64 {
	counts := map[string]uint64{}
	for _, e := range r.GetEndpoints() {
		for number, n := range e.GetReasons() {
			if reason := event.LookupReason(number); reason.Kind == event.Connect || reason.Kind == event.Fail {
				counts[reason.Name] += n
			}
		}
	}
	return counts
}

// Status writes the state of each node in the format Table, JSON or YAML, and
// names the nodes that have no agent.
func Status(w io.Writer, format output.Format, nodes []*nodev1.StatusResponse, withoutAgent []string) error {
	colors := newPalette(w)
	bare := someNodes{len(withoutAgent), withoutAgent[:min(len(withoutAgent), maxNamed)]}
	for i, node := range nodes {
		row := newNodeStatus(node)
		row.WithoutAgent = bare
		var err error
		switch format {
		case output.JSON:
			err = output.WriteJSON(w, row)
		case output.YAML:
			if _, err = io.WriteString(w, "---\n"); err == nil {
				err = output.WriteYAML(w, row)
			}
		default:
			_, err = io.WriteString(w, strings.Repeat("\n", min(i, 1))+statusBlock(&colors, node))
		}
		if err != nil {
			return err
		}
	}
	if format != output.Table || bare.IsZero() {
		return nil
	}
	_, err := fmt.Fprintf(w, "\n%s %s without an agent, where Juneau sees and enforces nothing: %s\n", colors.bad.Render("✗"), text.Count(bare.Count, "node"), bare)
	return err
}

// crowded is the share of a map past which its use deserves attention.
const crowded = 0.75

func statusBlock(c *palette, node *nodev1.StatusResponse) string {
	s := newNodeStatus(node)
	mode := c.good
	if node.GetMode() != nodev1.Mode_MODE_ENFORCE {
		mode = c.warn
	}
	var b strings.Builder
	fmt.Fprintf(&b, "%s  epoch %d  %s  %s  %s\n", c.strong.Render(text.Safe(s.Node)), s.Epoch, mode.Render(s.Mode),
		text.Count(s.Pods, "Pod"), c.faint.Render("agent "+text.Safe(s.Version)))
	section := func(title string, lines []string) {
		if len(lines) == 0 {
			lines = []string{"none"}
		}
		for _, line := range lines {
			fmt.Fprintf(&b, "  %s  %s\n", pad(c.faint.Render(title), len("lost events")), line)
			title = ""
		}
	}

	width := 0
	for _, p := range s.Programs {
		width = max(width, lipgloss.Width(text.Safe(p.Name)))
	}
	for _, m := range s.Maps {
		width = max(width, lipgloss.Width(text.Safe(m.Name)))
	}
	var programs, maps, lost, problems []string
	for _, p := range s.Programs {
		line := fmt.Sprintf("%s  %7s instructions, on %s", pad(text.Safe(p.Name), width), text.Number(p.Instructions), text.Count(p.Attachments, "interface"))
		if p.RunCount > 0 {
			line += fmt.Sprintf(", %v a packet", time.Duration(p.RunTime/p.RunCount))
		}
		programs = append(programs, line)
	}
	for _, m := range s.Maps {
		share, style := float64(m.Entries)/float64(max(1, m.MaxEntries)), c.faint
		if share >= crowded {
			style = c.warn
		}
		maps = append(maps, fmt.Sprintf("%s  %7s of %-9s  %s", pad(text.Safe(m.Name), width), text.Number(m.Entries), text.Number(m.MaxEntries),
			style.Render(fmt.Sprintf("%3d%%", int(100*share)))))
	}
	for _, l := range node.GetLosses() {
		if l.GetCount() > 0 {
			lost = append(lost, c.warn.Render(text.Number(l.GetCount())+" ("+event.StageName(l.GetStage())+")"))
		}
	}
	for _, p := range s.Problems {
		sign := c.bad.Render("✗")
		if p.Warning {
			sign = c.warn.Render("!")
		}
		problems = append(problems, sign+" "+text.Safe(p.Object)+": "+text.Line(p.Message))
	}
	for _, pod := range s.Unhooked {
		problems = append(problems, c.warn.Render("!")+" Pod/"+text.Safe(pod)+": has no hooks, so no policy applies to it")
	}
	for _, e := range s.Engines {
		problems = append(problems, fmt.Sprintf("%s %s was found (%s), and %s", c.warn.Render("!"), text.Safe(e.Name), text.Safe(e.Evidence), EngineCaution(e.Name)))
	}
	if !s.BreakGlassSince.IsZero() {
		section("BREAK GLASS", []string{c.bad.Render("no policy is enforced since "+s.BreakGlassSince.Local().Format(time.DateTime)) +
			"; `juneau-node mode enforce` on the node ends it"})
	} else if node.GetMode() == nodev1.Mode_MODE_AUDIT && !node.GetObserving() {
		section("audit mode", []string{c.warn.Render("no policy is enforced") + ", by the Node's audit label or the agent's --audit"})
	}
	if node.GetObserving() {
		section("observing", []string{c.warn.Render("this agent drops nothing") + ", and reports what it would drop as audit verdicts"})
	}
	if slices.ContainsFunc(node.GetEndpoints(), func(e *nodev1.Endpoint) bool { return len(e.GetAddress()) > 0 && len(e.GetAddresses()) == 0 }) {
		section("IPv6", []string{c.warn.Render("this agent is too old to judge it") + ", and drops it in a policed direction"})
	}
	if audited := auditedLines(c, s.Audited); len(audited) > 0 {
		section("audited", audited)
	}
	section("programs", programs)
	section("maps", maps)
	var flows []string
	for reason := range event.Reasons() {
		if n := s.Outcomes[reason.Name]; n > 0 {
			flows = append(flows, text.Number(n)+" "+reason.Label)
		}
	}
	if len(flows) > 0 {
		section("flows", []string{strings.Join(flows, ", ")})
	}
	section("other drops", s.KernelDrops.lines())
	section("lost events", lost)
	if s.History != nil {
		section("history", []string{s.History.line(c)})
	}
	if len(s.Remotes) > 0 {
		section("clusters", remoteLines(c, s.Remotes))
	}
	section("problems", problems)
	return b.String()
}
