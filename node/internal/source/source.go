// Package source brings objects to the agent.
package source

import (
	"context"
	"time"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// Source follows the objects that a node enforces.
type Source interface {
	// Follow sends updates until ctx ends. Its first complete update holds every
	// object. While it cannot read them it keeps trying, and the node keeps its rules.
	Follow(ctx context.Context, send func(Update)) error
}

// Update is what changed since the one before.
type Update struct {
	// Complete is false when the update brings only a problem.
	Complete bool
	Put      []policy.Object
	Delete   []policy.Ref
	// Managers names the field manager or the file that wrote an object of Put, where that is known.
	Managers map[policy.Ref]string
	// Lives dates the Pods of Put, after the first update and where the source can. It also
	// holds the Pods that had finished by the time that they showed an address.
	Lives []Life
	// Revision and Problems replace the earlier ones.
	Revision string
	Problems []Problem
}

// Life is when a Pod was created, and when it finished if it has.
type Life struct {
	Pod               *policy.Pod
	Created, Finished time.Time
}

// Problem is something that the source refused, or warns of.
type Problem struct {
	// Where is an object or a file.
	Where   string
	Message string
	Warning bool
}
