// Package view is the contract between the console's frame and its views.
//
// A view's methods all run on the UI goroutine and must not block. Whatever
// takes time is a Task, which runs elsewhere and returns the Apply that changes
// the view. So views need no locks, and do no I/O while a key is handled.
package view

import (
	"context"
	"io"
	"time"

	tea "github.com/charmbracelet/bubbletea"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/prompt"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
)

// View is a page of the console. It gains more by implementing the other
// interfaces of this package.
type View interface {
	// Render draws the view. The frame cuts what does not fit.
	Render(width, height int) []screen.Line
	// Bindings lists the view's keys as of now. They go before the frame's own.
	Bindings() []keys.Binding
}

// Task runs off the UI goroutine, and so must not touch the view. It may return nil.
type Task func(context.Context) Apply

// Apply runs on the UI goroutine, with a task's result.
type Apply func()

// Poller is a view with live data.
type Poller interface {
	// Poll returns the task that fetches the data, or nil. It is called when the
	// view comes up and then once a second, while the view is visible and not
	// paused. Slow tasks are started less often.
	Poll() Task
}

// Streamer is a Poller that collects a stream for its Poll to read.
type Streamer interface {
	Poller
	// Stream returns the feed, or nil. The feed runs for as long as esc would
	// lead back to the view, paused or not.
	Stream() Feed
}

// Feed runs until its context ends. Calling changed, which never blocks, gets
// the view polled in the next frame, once, however often it is called.
type Feed func(ctx context.Context, changed func())

// Rebaser is a view that is told when its next poll cannot be compared with the last,
// since the view was hidden or other nodes were picked.
type Rebaser interface{ Rebase() }

// Observer is a tab's view that keeps a history of the nodes' status, which the
// frame polls whichever view is visible.
type Observer interface {
	// Observe takes each new answer or failure. showing is false while the view
	// is hidden or paused.
	Observe(node Node, showing bool)
}

// Filterer is a view that / works on.
type Filterer interface {
	Filter() string
	// SetFilter keeps the filter in force if expr is invalid.
	SetFilter(expr string) error
	Complete(expr string) []prompt.Choice
}

// Delegator is a view whose Filterer comes and goes.
type Delegator interface {
	// Filterer returns nil while there is nothing to filter.
	Filterer() Filterer
}

// Backer is a view with a step of its own for esc, once there is no page to go back to.
type Backer interface {
	// Back returns that step, or nil.
	Back() func()
}

// Typist is a view that takes text.
type Typist interface {
	// Type sees each key before any binding does, and reports whether it took it.
	Type(tea.KeyMsg) bool
	// Typing reports whether letters are text just now, rather than keys.
	Typing() bool
}

// Flower is a view whose selection is a flow, which other views can open on.
type Flower interface {
	Flow() (Flow, bool)
}

// Copier is a view that c works on.
type Copier interface {
	// Copy returns the selection as text, or nothing.
	Copy() string
}

// Saver is a view that has more to save than what is on the screen.
type Saver interface{ Save() File }

// File is a view's content at one moment.
type File struct {
	Extension string
	// Write runs off the UI goroutine.
	Write func(io.Writer) error
}

// Create makes a new file where the console saves, and returns its path too.
type Create func() (io.WriteCloser, string, error)

// FileOf returns a File that holds content.
func FileOf(extension, content string) File {
	return File{extension, func(w io.Writer) error {
		_, err := io.WriteString(w, content)
		return err
	}}
}

// Console is what the frame offers a view. Only Now may be called off the UI goroutine.
type Console interface {
	// Source reaches the picked nodes. Use it in tasks and feeds only.
	Source() Source
	// Nodes returns the latest status of each picked node, by name.
	Nodes() []Node
	// Cover has every view show these nodes too, unless the user has picked some.
	Cover(nodes []string)
	// Now is the source's time, which in a recording is not the wall clock's.
	Now() time.Time
	// Period returns the time that the user has gone back to, with both ends set. It is zero while the console is live.
	Period() client.Period
	// Past returns the reader of the named nodes' history, or with no name the picked nodes'. It asks
	// the fleet's store if there is one. Use it in tasks and feeds only.
	Past(nodes ...string) client.PastReader
	// Elsewhere reports whether a node of the history is one that Source cannot reach, such as one of another cluster.
	Elsewhere(node string) bool
	// Recall returns the task for a Poll that asks about the Period, or nil while the page's last answer
	// still holds. The header then says what the answer covers. show runs off the UI goroutine.
	Recall(q client.PastQuery, fail func(error) Apply, show func(client.Results[*nodev1.History]) Apply) Task

	// Go runs a task once.
	Go(Task)
	// Record runs a task that writes a file for as long as it likes. The task's context ends
	// with stop, with Refresh, or when the user leaves the page or quits. The console waits for it to return.
	Record(extension string, task func(context.Context, Create) Apply) (stop func())
	// Refresh drops the visible view's poll and feed, and starts them again.
	Refresh()
	// Push shows a view until esc.
	Push(View)
	// Pop goes back from a view that was pushed.
	Pop()
	// Notify and Fail show a message in the footer for a moment.
	Notify(message string)
	Fail(error)
}

// Tab is a view with a number.
type Tab struct {
	Key, Name string
	// Short, if set, stands in for Name where the tabs would not fit.
	Short string
	// Aliases are the other names that : takes for it.
	Aliases []string
	New     func(Console) View
	// Past is set if the view shows the console's Period. It is made anew whenever that changes.
	Past bool
	// Jump, if set, opens the view on the flow that is selected in any other.
	Jump *Jump
	// Pages, if set, asks the nodes for more names that : takes. It runs off the
	// UI goroutine.
	Pages func(context.Context, client.MapReader) []Page
}

// Page is a part of a tab that has a name of its own.
type Page struct {
	Name string
	Open func(Console) View
}

// Jump is a key that leads from a flow to a view of it.
type Jump struct {
	Key, Hint, Help string
	Open            func(Console, Flow) View
}

// Flow is what one view hands another: a flow, in which whatever is left out
// matches anything, and where it was judged, if the view knows.
type Flow struct {
	flow.Flow
	// InFamily is the family of a flow whose ends have no address, if that is known.
	InFamily policy.Family
	At       Place
	// Cluster is set on a row of the past. The pages that open from the row keep to that cluster.
	Cluster string
}

// Place is a Pod's hook at one time.
type Place struct {
	Node  string
	Pod   policy.PodName
	Epoch uint32
}

// EventFlow returns the flow of an event's packet, be that a request or a reply.
func EventFlow(e *nodev1.Event) Flow { return Flow{Flow: flow.Of(e).WithoutIdentifier()} }

// PodFlow returns a Flow that matches all traffic of a Pod, and false for no Pod.
func PodFlow(pod string) (Flow, bool) {
	return Flow{Flow: flow.Flow{From: flow.End{Pod: policy.PodName(pod)}, Protocol: policy.AnyProtocol}}, pod != ""
}

// Port draws a flow's protocol and port. It marks IPv6, since the flows of two Pods
// would look the same in both families on a screen with no room for addresses.
func Port(f flow.Flow) screen.Line {
	line := screen.Text(screen.Plain, f.Service())
	if f.Family() == policy.IPv6 && f.Protocol != policy.ICMPv6 {
		return line.Add(screen.Dim, " v6")
	}
	return line
}
