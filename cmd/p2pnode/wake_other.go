//go:build !linux

package main

func wakeLess() {}
