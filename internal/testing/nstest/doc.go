// Package nstest runs the p2pnode program across NATs, firewalls, proxies and slow lines, in Linux
// network namespaces of its own. It needs root, so its tests have the build tag netns,
// and run.sh runs them.
package nstest
