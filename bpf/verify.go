package bpf

import (
	"errors"
	"fmt"
)

// InstructionBudget is the most that any program may take to verify: a twentieth
// of the kernel's limit, which leaves room for verifiers that prune less.
const InstructionBudget = 50_000

// Cost is the work that the verifier had with one program.
type Cost struct {
	Program      string `json:"program"`
	Instructions uint32 `json:"instructions"`
}

// Verify loads the hooks and returns what each cost. Rules are data in maps and
// every loop runs to the limits, so the cost does not depend on the policy.
func Verify() ([]Cost, error) {
	d, err := Load(Options{ConntrackEntries: 1})
	if err != nil {
		return nil, err
	}
	defer d.Close()

	var costs []Cost
	for _, hook := range Hooks() {
		info, err := d.Program(hook).Info()
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", hook, err)
		}
		n, ok := info.VerifiedInstructions()
		if !ok {
			return nil, errors.New("this kernel does not report verified instructions")
		}
		costs = append(costs, Cost{hook.String(), n})
	}
	return costs, nil
}
