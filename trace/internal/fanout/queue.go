package fanout

import (
	"sync"

	"github.com/juneau-top/juneau-top/trace/internal/visit"
)

// chunkVisits is the unit by which a queue grows and shrinks.
const chunkVisits = 256

func chunksFor(visits int) int { return (visits + chunkVisits - 1) / chunkVisits }

type chunk struct {
	visits [chunkVisits]visit.Visit
	next   *chunk
}

// arena lends chunks to all queues. The garbage collector takes back those that
// a burst left over.
type arena struct {
	free sync.Pool
	// spare counts the chunks that queues may still take beyond their reserve.
	spare int
}

// queue is a bounded FIFO of visits that holds no memory while it is empty.
type queue struct {
	arena *arena
	// The queue can always grow to reserve chunks, and to limit chunks while
	// the arena has more than leave to spare.
	reserve, limit, leave int

	head, tail *chunk
	chunks     int
	// read indexes head, and write indexes tail.
	read, write int
}

// push appends a copy of v, unless the queue is full.
func (q *queue) push(v *visit.Visit) bool {
	if (q.tail == nil || q.write == chunkVisits) && !q.grow() {
		return false
	}
	q.tail.visits[q.write] = *v
	q.write++
	return true
}

// pop moves the oldest visits to dst, and returns how many.
func (q *queue) pop(dst []visit.Visit) int {
	if q.empty() {
		return 0
	}
	end := chunkVisits
	if q.head == q.tail {
		end = q.write
	}
	n := copy(dst, q.head.visits[q.read:end])
	if q.read += n; q.read == end {
		q.shrink()
	}
	return n
}

func (q *queue) len() int {
	if q.empty() {
		return 0
	}
	return (q.chunks-1)*chunkVisits + q.write - q.read
}

func (q *queue) empty() bool { return q.head == nil }

func (q *queue) discard() {
	for !q.empty() {
		q.shrink()
	}
}

func (q *queue) grow() bool {
	if q.chunks >= q.reserve {
		if q.chunks >= q.limit || q.arena.spare <= q.leave {
			return false
		}
		q.arena.spare--
	}
	c, ok := q.arena.free.Get().(*chunk)
	if !ok {
		c = new(chunk)
	}
	if q.tail == nil {
		q.head = c
	} else {
		q.tail.next = c
	}
	q.tail, q.write = c, 0
	q.chunks++
	return true
}

func (q *queue) shrink() {
	c := q.head
	q.head, q.read, c.next = c.next, 0, nil
	if q.head == nil {
		q.tail = nil
	}
	if q.chunks--; q.chunks >= q.reserve {
		q.arena.spare++
	}
	q.arena.free.Put(c)
}
