"""One rank of a test under torchrun."""

import copy
import math
import unittest

import allot
import torch
from harness import close, mlp, rows, sgd, torch_step
from torch import distributed
from torch.distributed.fsdp import fully_shard
from torch.nn import functional as fn

distributed.init_process_group("gloo")
torch.manual_seed(0)
model, batches = mlp(), [rows(8) for _ in range(3)]
twin, own = copy.deepcopy(model), slice(distributed.get_rank(), None, 2)

# With no wrapper, the ranks start apart, and each uses one of two heads.
heads = torch.nn.ModuleList([mlp(), mlp(), mlp()])
expected = copy.deepcopy(heads)
heads[0][0].bias.data += distributed.get_rank()


def loss_of(heads, x, y, rank):
    return fn.cross_entropy(heads[rank](x), y)


optimizer, twin_optimizer = (
    torch.optim.SGD(x.parameters(), 0.1, weight_decay=0.1) for x in (heads, expected)
)
trainer = allot.parallelize(heads, objectives={"own": (loss_of, optimizer)})
for x, y in batches:
    trainer.step("own", x[own], y[own], distributed.get_rank())
    torch_step(twin_optimizer, sum(loss_of(expected, x[rank::2], y[rank::2], rank) for rank in range(2)) / 2)
close(heads.state_dict(), expected.state_dict())

sharded = fully_shard(mlp(), mesh=distributed.init_device_mesh("cpu", (2,)))
with unittest.TestCase().assertRaisesRegex(allot.Error, "different parts of the model\n  fix: "):
    allot.parallelize(sharded, loss=fn.cross_entropy, optimizer=sgd(sharded)).step(*batches[0])

wrapped = torch.nn.parallel.DistributedDataParallel(model)
trainer = allot.parallelize(wrapped, loss=fn.cross_entropy, optimizer=sgd(model))
for x, y in batches:
    trainer.step(x[own], y[own])
    torch_step(sgd(twin), fn.cross_entropy(twin(x), y))
    # One rank's bad batch is skipped by both.
    trainer.step(x[own] * (math.nan if distributed.get_rank() else 1), y[own])
close(model.state_dict(), twin.state_dict())
assert "Predicted" in trainer.explain()
distributed.destroy_process_group()
print(0)
