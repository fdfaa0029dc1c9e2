package source

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/juneau-top/juneau-top/internal/install"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// maxProblems bounds the problems of objects in an update.
const maxProblems = 100

// mirror holds the cluster's objects as they were last sent, and sends what
// changes. It is safe for concurrent use.
type mirror struct {
	mu   sync.Mutex
	send func(Update)
	// kinds is how many kinds objects has once all have been listed.
	kinds   int
	objects map[policy.Kind]map[objectName]held
	pool    pool
	remote  *remotePods
	// remarks has only the objects that there is something to say about.
	remarks  map[policy.Ref]remarks
	failures map[policy.Kind]Problem

	// complete is set once every object has been sent.
	complete bool
	// revision is that of the last complete update, and latest the last one seen.
	revision, latest string
	problems         []Problem
	// stale is set when problems may be out of date.
	stale bool
	// newSubnet is set when a Subnet has been put since the Pods were last placed.
	newSubnet bool
}

// objectName is a digest of a namespace and a name. It takes half the room of
// their two strings, in maps that have an entry for every object of the cluster.
type objectName [16]byte

func nameOf(ref policy.Ref) objectName {
	digest := sha256.Sum256([]byte(ref.Namespace + "/" + ref.Name))
	return objectName(digest[:])
}

// held is an object that the receiver of updates shares.
type held struct {
	object policy.Object
	// created and written are in Unix seconds. The second is the time of the [lastWrite].
	created, written uint32
	// allocation is set for an overlay Pod.
	allocation *install.Allocation
}

func newMirror(kinds int, send func(Update)) *mirror {
	return &mirror{
		send: send, kinds: kinds, pool: newPool(), remote: newRemotePods(),
		objects:  map[policy.Kind]map[objectName]held{},
		remarks:  map[policy.Ref]remarks{},
		failures: map[policy.Kind]Problem{},
	}
}

// share makes a new record take little memory. An unchanged object gives way to
// the one held, so that a second list does not double the heap.
func (m *mirror) share(r *record) {
	if r.object == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if old := m.objects[r.ref.Kind][nameOf(r.ref)].object; reflect.DeepEqual(old, r.object) {
		r.object = old
	} else {
		m.pool.share(r.object)
	}
	r.ref = r.object.Ref()
}

// change takes one record that has been through share, of a kind that has been listed.
// manager is that of the object's last write.
func (m *mirror) change(r *record, manager, revision string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var update Update
	// A write that only removes fields leaves no entry, so one that is not new is somebody else's.
	if manager != "" && r.written > m.objects[r.ref.Kind][nameOf(r.ref)].written {
		update.Managers = map[policy.Ref]string{r.ref: manager}
	}
	m.apply(r, &update)
	m.publish(update, revision)
}

// replace takes all the entries of a kind. What is not among them was deleted.
func (m *mirror) replace(kind policy.Kind, entries []entry, revision string) {
	// A set of the names would add to the agent's peak memory, which is now.
	listed := slices.Clone(entries)
	compare := func(e entry, ref policy.Ref) int { return e.expand().ref.Compare(ref) }
	slices.SortFunc(listed, func(a, b entry) int { return compare(a, b.expand().ref) })
	slices.SortFunc(entries, func(a, b entry) int { return oldestFirst(a.expand().held, b.expand().held) })

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.objects[kind] == nil {
		m.objects[kind] = make(map[objectName]held, len(entries))
	}
	var update Update
	forget := func(ref policy.Ref) {
		if _, ok := slices.BinarySearchFunc(listed, ref, compare); !ok && ref.Kind == kind {
			m.apply(&record{ref: ref}, &update)
		}
	}
	for _, h := range m.objects[kind] {
		forget(h.object.Ref())
	}
	for ref := range m.remarks {
		forget(ref)
	}
	for _, e := range entries {
		r := e.expand()
		m.apply(&r, &update)
	}
	m.publish(update, revision)
}

// oldestFirst is the order of a list's objects, since the model gives an address
// that two Pods claim to the one put last.
func oldestFirst(a, b held) int { return cmp.Compare(a.created, b.created) }

// setFailure says why a kind cannot be read. The zero Problem says that it can.
func (m *mirror) setFailure(kind policy.Kind, problem Problem) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.failures[kind] != problem {
		m.failures[kind], m.stale = problem, true
		m.publish(Update{}, "")
	}
}

// setAbsent says that the cluster does not have a kind, which then counts as listed and empty.
func (m *mirror) setAbsent(kind policy.Kind, notice Problem) {
	m.mu.Lock()
	m.failures[kind], m.stale = notice, m.stale || m.failures[kind] != notice
	m.mu.Unlock()
	m.replace(kind, nil, "")
}

// setForbidden says that a kind may not be read. It counts as listed, and keeps the objects that it has.
func (m *mirror) setForbidden(kind policy.Kind, problem Problem) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.objects[kind] == nil {
		m.objects[kind] = map[objectName]held{}
	}
	m.failures[kind], m.stale = problem, m.stale || m.failures[kind] != problem
	m.publish(Update{}, "")
}

func (m *mirror) apply(r *record, update *Update) {
	if old := m.remarks[r.ref]; !old.equal(r.remarks) {
		m.remarks[r.ref], m.stale = r.remarks, true
		if r.equal(remarks{}) {
			delete(m.remarks, r.ref)
		}
	}
	objects, name := m.objects[r.ref.Kind], nameOf(r.ref)
	old, next := objects[name].object, r.held
	if next.allocation != nil {
		if next.object = m.placed(next); reflect.DeepEqual(old, next.object) {
			next.object = old
		}
	}
	if r.finished != nil && old == nil && m.complete {
		update.Lives = append(update.Lives, *r.finished)
	}
	switch {
	case old == next.object:
		if old != nil {
			objects[name] = next
		}
		return
	case next.object == nil:
		delete(objects, name)
		update.Delete = append(update.Delete, r.ref)
	default:
		objects[name] = next
		update.Put = append(update.Put, next.object)
		if pod, ok := next.object.(*policy.Pod); ok && m.complete && next.created > 0 {
			update.Lives = append(update.Lives, Life{Pod: pod, Created: time.Unix(int64(next.created), 0)})
		}
		m.newSubnet = m.newSubnet || r.ref.Kind == policy.KindSubnet
	}
	m.stale = m.stale || r.ref.Kind == policy.KindSubnet
}

// publish sends an update, unless it has nothing new. The revision may be empty.
func (m *mirror) publish(update Update, revision string) {
	m.latest = cmp.Or(revision, m.latest)
	if m.newSubnet {
		update.Put, m.newSubnet = append(update.Put, m.placePods()...), false
	}
	switch {
	case m.complete:
		m.remote.flatten(&update)
		update.Complete = len(update.Put)+len(update.Delete)+len(update.Lives) > 0
	case len(m.objects) == m.kinds:
		update = Update{Complete: true, Put: m.everything()}
		m.remote.flatten(&update)
		m.complete, m.stale = true, true
	default:
		update = Update{}
	}
	if m.complete {
		// Not earlier, when the pool serves objects of a list that are not held yet.
		m.pool.prune(m.all)
	}
	if update.Complete {
		m.revision = m.latest
	}
	before := m.problems
	if m.stale {
		m.problems, m.stale = slices.Concat(m.serverProblems(), m.objectProblems()), false
	}
	if update.Complete || !slices.Equal(before, m.problems) {
		update.Revision, update.Problems = m.revision, m.problems
		m.send(update)
	}
}

func (m *mirror) all(yield func(held) bool) {
	for _, objects := range m.objects {
		for _, h := range objects {
			if !yield(h) {
				return
			}
		}
	}
}

func (m *mirror) everything() []policy.Object {
	sorted := slices.SortedFunc(m.all, oldestFirst)
	objects := make([]policy.Object, len(sorted))
	for i, h := range sorted {
		objects[i] = h.object
	}
	return objects
}

// serverProblems says why kinds cannot be read. An outage strikes every kind, and gets one warning.
func (m *mirror) serverProblems() []Problem {
	var problems []Problem
	for _, kind := range slices.Sorted(maps.Keys(m.failures)) {
		p := m.failures[kind]
		if p != (Problem{}) && !slices.ContainsFunc(problems, func(q Problem) bool { return p == q || p.Where == q.Where && p.Warning && q.Warning }) {
			problems = append(problems, p)
		}
	}
	return problems
}

// objectProblems lists the problems of objects, errors first. It has none before the objects are sent.
func (m *mirror) objectProblems() []Problem {
	if !m.complete {
		return nil
	}
	var errs, warnings []Problem
	for _, ref := range slices.SortedFunc(maps.Keys(m.remarks), policy.Ref.Compare) {
		r := m.remarks[ref]
		for _, p := range slices.Concat(r.problems, strayWarning(r.askedSubnet, m.subnet(r.askedSubnet)), m.outlivedError(r.allocated())) {
			if p.Where = ref.String(); p.Warning {
				warnings = append(warnings, p)
			} else {
				errs = append(errs, p)
			}
		}
	}
	problems := append(errs, warnings...)
	if more := len(problems) - maxProblems; more > 0 {
		return append(problems[:maxProblems], Problem{Where: "cluster", Message: fmt.Sprintf("problems not shown: %d", more), Warning: len(errs) <= maxProblems})
	}
	return problems
}
