// Package source brings objects to the agent.
package source

import (
	"context"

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
	// Revision and Problems replace the earlier ones.
	Revision string
	Problems []Problem
}

// Problem is something that the source refused, or warns of.
type Problem struct {
	// Where is an object or a file.
	Where   string
	Message string
	Warning bool
}
