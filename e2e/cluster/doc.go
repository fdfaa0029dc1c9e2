// Package cluster tests the image and deploy/ on a real Kubernetes cluster.
//
// The tests share one cluster, and skip unless `make e2e` runs them.
package cluster
