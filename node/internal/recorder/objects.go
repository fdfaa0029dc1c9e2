//go:build linux

package recorder

import (
	"hash/maphash"
	"maps"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/wire"
)

// rewriteAge is when an object that has not changed is written again. It leaves time
// to spare, since a sum is mentioned some minutes after its first event at the most.
const rewriteAge = history.ObjectPeriod - 5*time.Minute

// objects decides which Pods, Externals and Namespaces to record.
type objects struct {
	find func(name string) policy.Object

	// mu guards mentioned, and is never held while an object is looked for.
	mu        sync.Mutex
	mentioned history.Mentions

	// recording guards the rest.
	recording sync.Mutex
	seed      maphash.Seed
	recorded  map[string]version
	swept     time.Time
}

type version struct {
	hash uint64
	at   time.Time
}

// mention notes the objects that an event names.
func (o *objects) mention(e *nodev1.Event) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.mentioned.AddEvent(e)
}

func (o *objects) mentionFlows(flows []history.Record) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, r := range flows {
		o.mentioned.AddFlow(r.Flow)
	}
}

// lookup returns an object as it is now, or nil.
func (o *objects) lookup(name string) *nodev1.Object {
	if object := o.find(name); object != nil {
		return wire.Encode(object)
	}
	return nil
}

// record offers keep the mentioned objects that are new, have changed, or were last recorded long ago.
func (o *objects) record(now time.Time, keep func(history.Record) bool) {
	o.mu.Lock()
	mentioned := o.mentioned
	o.mentioned = history.Mentions{}
	o.mu.Unlock()

	o.recording.Lock()
	defer o.recording.Unlock()
	if o.recorded == nil {
		o.recorded, o.seed = map[string]version{}, maphash.MakeSeed()
	}
	if now.Sub(o.swept) >= time.Minute {
		maps.DeleteFunc(o.recorded, func(_ string, v version) bool { return now.Sub(v.at) >= rewriteAge })
		o.swept = now
	}
	for name := range mentioned {
		object := o.lookup(name)
		if object == nil {
			continue
		}
		encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(object)
		if hash := maphash.Bytes(o.seed, encoded); err == nil && hash != o.recorded[name].hash && keep(history.Record{Time: now.UnixNano(), Object: object}) {
			o.recorded[name] = version{hash, now}
		}
	}
}

// forget has every object recorded again, for a store that has started anew.
func (o *objects) forget() {
	o.recording.Lock()
	defer o.recording.Unlock()
	clear(o.recorded)
}
