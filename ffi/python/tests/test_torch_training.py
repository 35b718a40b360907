"""PyTorch's ways to train in parallel. Each must give what one process gives for the whole batch."""

import copy

import pytest
from torch_rig import dist, on_ranks, torch

nn, DDP, close = torch.nn, torch.nn.parallel.DistributedDataParallel, torch.testing.assert_close


def models():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 8))
    return model, copy.deepcopy(model)


def train(model, part=slice(None), steps=3):
    optimiser = torch.optim.SGD(model.parameters(), 0.1, momentum=0.5)
    for step in range(steps):
        optimiser.zero_grad()
        model(torch.randn(12, 8, generator=torch.Generator().manual_seed(step))[part]).square().mean().backward()
        optimiser.step()


def share_of(rank, size):
    return slice(rank, None, size)


def whole_state(model):
    return [it.full_tensor() if hasattr(it, "full_tensor") else it for it in model.parameters()]


@pytest.mark.parametrize("option", ["gradient_as_bucket_view", "find_unused_parameters", "static_graph"])
@on_ranks(3)
def test_ddp(me, option, route):
    model, alone = models()
    train(DDP(model, bucket_cap_mb=0.0001, **{option: True}), share_of(me.rank, 3)), train(alone)
    close(whole_state(model), whole_state(alone))


@pytest.mark.parametrize("hook", ["fp16", "powerSGD"])
@on_ranks(2)
def test_ddp_with_a_hook_gives_what_gloo_does(me, hook):
    from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook

    for model, group in zip(pair := models(), (None, dist.new_group(backend="gloo")), strict=True):
        wrapped = DDP(model, process_group=group)
        if hook == "fp16":
            wrapped.register_comm_hook(group, default_hooks.fp16_compress_hook)
        else:
            state = powerSGD_hook.PowerSGDState(group, start_powerSGD_iter=2, min_compression_rate=0)
            wrapped.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
        train(wrapped, share_of(me.rank, 2), steps=5)
    close(*map(whole_state, pair))


@pytest.mark.parametrize("hook", ["ALLREDUCE", "FP16_COMPRESS"])
@on_ranks(2)
def test_ddp_with_a_built_in_hook_gives_what_gloo_does(me, hook, route):
    for model, group in zip(pair := models(), (None, dist.new_group(backend="gloo")), strict=True):
        wrapped = DDP(model, process_group=group, bucket_cap_mb=0.0001)
        wrapped._register_builtin_comm_hook(getattr(dist.BuiltinCommHookType, hook))
        # A rank that has run out of inputs calls the hook outside any backward pass.
        with wrapped.join():
            train(wrapped, share_of(me.rank, 2), steps=3 + me.rank)
    close(*map(whole_state, pair))


@on_ranks(2)
def test_ddp_with_sparse_gradients_and_uneven_inputs(me):
    model = DDP(nn.Embedding(5, 1, sparse=True))
    model(torch.tensor([me.rank, 4])).sum().backward()
    assert model.module.weight.grad.to_dense().flatten().tolist() == [0.5, 0.5, 0, 0, 1]
    model = DDP(models()[0])
    with model.join():
        train(model, steps=1 + 2 * me.rank)
    dist.all_gather(weights := [torch.empty(16, 8) for _ in range(2)], model.module[0].weight)
    assert torch.equal(*weights) and not torch.equal(weights[0], models()[0][0].weight)


@on_ranks(3)
def test_fsdp(me, route):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    (model, alone), mesh = models(), init_device_mesh("cpu", (3,))
    for part in (model[0], model):
        fully_shard(part, mesh=mesh)
    train(model, share_of(me.rank, 3)), train(alone)
    close(whole_state(model), whole_state(alone))


@on_ranks(2)
def test_the_first_fsdp(me):
    from torch.distributed.fsdp import FullyShardedDataParallel

    model, alone = models()
    train(model := FullyShardedDataParallel(model, device_id=torch.device("cpu")), share_of(me.rank, 2)), train(alone)
    with torch.no_grad():
        close(model(torch.ones(8)), alone(torch.ones(8)))


@on_ranks(4)
def test_tensor_parallelism_and_fsdp_on_a_mesh(me):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    (model, alone), mesh = models(), init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
    assert [group.name() for group in mesh.get_all_groups()] == ["nearwire"] * 2
    parallelize_module(model, mesh["tensor"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
    train(fully_shard(model, mesh=mesh["data"]), share_of(mesh["data"].get_local_rank(), 2)), train(alone)
    close(whole_state(model), whole_state(alone))


@on_ranks(2)
def test_pipeline_parallelism(me):
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    (model, alone), batch, loss = models(), torch.randn(12, 8), nn.functional.mse_loss
    part = (slice(2), slice(2, None))[me.rank]
    schedule = Schedule1F1B(PipelineStage(model[part], me.rank, 2, torch.device("cpu")), 4, loss)
    schedule.step(target=batch) if me.rank else schedule.step(batch)
    loss(alone(batch), batch).backward()
    close(*([it.grad for it in whole[part].parameters()] for whole in (model, alone)))


@on_ranks(2)
def test_distributed_checkpoints(me):
    from torch.distributed import checkpoint
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    saved, *loaded = (fully_shard(models()[0], mesh=init_device_mesh("cpu", (2,))) for _ in range(3))
    train(saved)
    checkpoint.save(saved.state_dict(), checkpoint_id=me.folder / "0")
    checkpoint.async_save(saved.state_dict(), checkpoint_id=me.folder / "1").result()
    for name, model in enumerate(loaded):
        checkpoint.load(model.state_dict(), checkpoint_id=me.folder / str(name))
        close(whole_state(model), whole_state(saved), rtol=0, atol=0)


@on_ranks(2)
def test_forked_data_loaders(me):
    (model, alone), data = models(), torch.randn(16, 8)
    sampler = torch.utils.data.DistributedSampler(data, shuffle=False)
    loader = torch.utils.data.DataLoader(data, 2, sampler=sampler, num_workers=2, multiprocessing_context="fork")
    wrapped = DDP(model)
    for _ in range(2):
        for batch, whole in zip(loader, data.split(4), strict=True):
            wrapped(batch).mean().backward(), alone(whole).mean().backward()
    close(model[0].weight.grad, alone[0].weight.grad)


@on_ranks(2)
def test_compiled_code(me):
    @torch.compile(backend="aot_eager", fullgraph=True)
    def doubled_sum(tensor, group):
        dist.all_reduce(tensor := tensor * 2, group=group)
        return tensor

    assert doubled_sum(torch.tensor([me.rank + 1]), None) == 6
    assert doubled_sum(torch.tensor([me.rank + 1]), dist.new_group()) == 6
    model, alone = models()
    train(torch.compile(DDP(model), backend="aot_eager"), share_of(me.rank, 2)), train(alone)
    close(whole_state(model), whole_state(alone))
