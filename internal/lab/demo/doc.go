// Package demo runs a small shop in a lab, with traffic that shows each kind of
// verdict. Every packet comes from a socket in a Pod and meets the real programs.
package demo

// DefaultLab names the demo's lab, unless the user names another.
const DefaultLab = "demo"
