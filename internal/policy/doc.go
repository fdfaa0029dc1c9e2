// Package policy is the model that the agent compiles and the commands reason
// about: validated objects, the limits on them, and a plain evaluator that says
// what the programs must decide. It touches neither the kernel nor any file.
package policy
