package rpc

import (
	"context"
	"fmt"
	"reflect"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/node"
)

const form = "func(context.Context, Request) (Reply, error)"

func callable(f reflect.Type) bool {
	return f.Kind() == reflect.Func && !f.IsVariadic() && f.NumIn() == 2 && f.NumOut() == 2 &&
		f.In(0) == reflect.TypeFor[context.Context]() && f.Out(1) == reflect.TypeFor[error]()
}

// PublishObject serves each exported method of object that has the form
//
//	func(context.Context, Request) (Reply, error)
//
// as the command "name.Method", in the way of Publish. It publishes all of them
// or none, and returns the function that removes them. Methods run concurrently.
func PublishObject(n *node.Node, name string, object any) (remove func(), err error) {
	var names []string
	remove = func() {
		for _, name := range names {
			n.Unregister(name)
		}
	}
	v := reflect.ValueOf(object)
	for i := 0; v.IsValid() && i < v.NumMethod(); i++ {
		method, command := v.Method(i), name+"."+v.Type().Method(i).Name
		if !callable(method.Type()) {
			continue
		}
		err := n.Register(commands.Func(command, func(ctx context.Context, m commands.Message) ([]byte, error) {
			request := reflect.New(method.Type().In(1))
			return serve(ctx, m, request.Interface(), func(ctx context.Context) (any, error) {
				out := method.Call([]reflect.Value{reflect.ValueOf(ctx), request.Elem()})
				err, _ := out[1].Interface().(error)
				return out[0].Interface(), err
			})
		}))
		if err != nil {
			remove()
			return nil, err
		}
		names = append(names, command)
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("publish %q: %T has no exported method of the form %s; if its methods have pointer receivers, pass a pointer", name, object, form)
	}
	return remove, nil
}

// ObjectProxy returns a proxy for the object that a member has published as name.
// T is a struct with one func field for each method to be called, named like it.
func ObjectProxy[T any](n *node.Node, to peer.ID, name string) (*T, error) {
	proxy := new(T)
	v := reflect.ValueOf(proxy).Elem()
	if v.Kind() != reflect.Struct {
		return nil, fmt.Errorf("proxy for %q: %s is not a struct; give one whose fields have the form %s", name, v.Type(), form)
	}
	for i := range v.NumField() {
		field := v.Type().Field(i)
		if !field.IsExported() || !callable(field.Type) {
			return nil, fmt.Errorf("proxy for %q: the field %s must be exported and have the form %s", name, field.Name, form)
		}
		v.Field(i).Set(reflect.MakeFunc(field.Type, func(in []reflect.Value) []reflect.Value {
			reply := reflect.New(field.Type.Out(0))
			err := invoke(in[0].Interface().(context.Context), n, to, name+"."+field.Name, in[1].Interface(), reply.Interface())
			if err != nil {
				reply.Elem().SetZero()
			}
			return []reflect.Value{reply.Elem(), reflect.ValueOf(&err).Elem()}
		}))
	}
	return proxy, nil
}
