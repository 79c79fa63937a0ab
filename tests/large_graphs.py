"""Graphs of any number of nodes, in the shapes that make a careless pass quadratic or recursive."""

from tests.nets import Net


def chain(net, x, weight, nodes):
    for _ in range(nodes // 2):
        x = net.Softsign(net.Mul(x, weight))


def residuals(net, x, weight, nodes):
    for n in range(nodes // 4):
        hidden = net.Relu(net.MatMul(x, weight, name=f"/layers.{n}/up/MatMul"), name=f"/layers.{n}/Relu")
        x = net.Add(x, net.MatMul(hidden, weight, name=f"/layers.{n}/down/MatMul"), name=f"/layers.{n}/Add")


def fan_out(net, x, weight, nodes):
    x = net.MatMul(x, weight)
    net.Sum(*(net.MatMul(x, weight) for _ in range(nodes)))


def tapped_views(net, x, weight, nodes):
    total = x = net.MatMul(x, weight)
    for _ in range(nodes // 3):
        x = net.Identity(x)
        total = net.Add(total, net.MatMul(x, weight))


def tapped_constants(net, x, weight, nodes):
    for _ in range(nodes // 2):
        weight = net.Transpose(weight)
        x = net.MatMul(x, weight)


def own_weights(net, x, weight, nodes):
    for _ in range(nodes // 2):
        x = net.Transpose(net.MatMul(x, net.weight(8, 8)))


SHAPES = {build.__name__: build for build in (chain, residuals, fan_out, tapped_views, tapped_constants, own_weights)}


def write_graph(shape, nodes, path):
    net = Net()
    SHAPES[shape](net, net.input([8, 8]), net.weight(8, 8), nodes)
    return net.save(path=path)
