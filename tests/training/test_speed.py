"""Fast paths of training against the plain ones, the GPU's as far as a CPU has them."""

import functools

import pytest
import torch
from support import build_model, random_images, weights_of

from lethe_ray.training.context import Context
from lethe_ray.training.loop import ByEpoch, cross_entropy, fit_images, predict
from lethe_ray.training.recipe import Recipe
from lethe_ray.training.runtime import WorkerRuntime
from lethe_ray.training.speed import Accelerator, SpeedSettings, compiler_problem

RECIPE = Recipe(lr=0.01, epochs=2, batch_size=8)


def trained(speed, **options):
    model, context = build_model(depth=3), Context(0, WorkerRuntime(speed=speed))
    start = weights_of(model)
    fit_images(model, random_images(16), RECIPE, context, **options)
    return model, weights_of(model) - start, [value for _, value in context.curves["loss/cross_entropy"]]


@pytest.mark.parametrize(("precision", "error"), [("bf16", 0.05), ("fp16", 0.01)])
def test_half_precision_trains_nearly_as_full_and_is_not_used_to_measure(precision, error):
    (_, expected, losses), (model, found, own_losses) = trained(SpeedSettings()), trained(SpeedSettings(precision))
    assert 1e-5 < (found - expected).norm() / expected.norm() < error
    assert own_losses == pytest.approx(losses, rel=error)
    plain = build_model(depth=3)
    plain.load_state_dict(model.state_dict())
    assert torch.equal(predict(model, random_images(4)), predict(plain, random_images(4)))


def test_fp16_scales_the_loss_so_that_small_gradients_survive():
    def gradient(precision):
        model, _, _ = trained(SpeedSettings(precision), loss=lambda model, batch: 1e-6 * cross_entropy(model, batch))
        return model.network.head.weight.grad

    assert (gradient("fp16") - gradient("fp32")).norm() < 0.02 * gradient("fp32").norm()


def test_each_job_compiles_one_graph_for_all_blocks_and_takes_the_plain_steps(monkeypatch):
    # The same tracing, without the minute that generating code for a CPU takes.
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend="aot_eager"))
    graphs = torch._dynamo.utils.counters["stats"]
    before, expected = graphs["unique_graphs"], trained(SpeedSettings())[1]
    assert graphs["unique_graphs"] == before  # left to itself, a CPU does not compile
    for _ in range(2):
        torch.testing.assert_close(trained(SpeedSettings(compile=True))[1], expected)
    assert graphs["unique_graphs"] == before + 2


def overflows_at_first(model):
    factors = iter([1e4])
    return lambda model, batch: next(factors, 1) * cross_entropy(model, batch)


def thaws_in_the_second_epoch(model):
    def make(epoch):
        model.requires_grad_(epoch > 0).network.head.requires_grad_()
        return cross_entropy

    return ByEpoch(make)


def sets_a_transposed_gradient(model):
    def loss(model, batch):
        weight = model.network.head.weight
        weight.grad = torch.zeros_like(weight).T.contiguous().T
        return cross_entropy(model, batch)

    return loss


@pytest.mark.filterwarnings("ignore:grad and param do not obey")
@pytest.mark.parametrize(
    ("precision", "loss_of"),
    [("fp16", overflows_at_first), ("fp32", thaws_in_the_second_epoch), ("fp32", sets_a_transposed_gradient)],
)
def test_the_fused_optimizer_takes_the_plain_ones_steps(precision, loss_of):
    def moved(*, fused):
        model, context = build_model(), Context(0, WorkerRuntime(speed=SpeedSettings(precision)))
        start, plain = weights_of(model), torch.optim.SGD(model.parameters(), 0.01, 0.9, weight_decay=5e-4)
        fit_images(model, random_images(16), RECIPE, context, loss=loss_of(model), optimizer=None if fused else plain)
        return weights_of(model) - start

    assert (moved(fused=True) - moved(fused=False)).norm() < 0.01 * moved(fused=False).norm()


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_hook_on_a_methods_optimizer_can_clip_and_replace_gradients(precision):
    model, recipe = build_model(), Recipe(lr=0.5, epochs=1, weight_decay=0)
    start, optimizer, head = weights_of(model), recipe.make_optimizer(model.parameters()), model.network.head.weight
    before, given = head.detach().clone(), []

    def hook(*_):
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        head.grad = head.grad.T.contiguous().T
        given.append(head.grad.clone())

    optimizer.register_step_pre_hook(hook)
    fit_images(
        model, random_images(16), recipe, Context(0, WorkerRuntime(speed=SpeedSettings(precision))), optimizer=optimizer
    )
    assert (weights_of(model) - start).norm() == pytest.approx(0.05, rel=1e-3)
    torch.testing.assert_close(head.detach(), before - 0.5 * given[0])


@pytest.mark.parametrize(("pool", "compiles"), [("token", True), ("avg", False)])
def test_the_clock_stops_only_for_a_compiled_models_first_step_of_a_size_and_so_in_every_job(pool, compiles):
    model = build_model(global_pool=pool)
    for _ in range(2):
        accelerator = Accelerator(SpeedSettings(compile=True), torch.device("cpu"))
        with accelerator.epoch(model, compiled=accelerator.should_compile(model, 1)):
            assert [accelerator.will_compile(model, size) for size in (8, 8, 3)] == [compiles, False, compiles]


def test_auto_compiles_by_the_length_of_a_fit_whatever_the_process_ran_before(monkeypatch):
    monkeypatch.setattr("lethe_ray.training.speed.compiler_problem", lambda device: None)
    monkeypatch.setattr("lethe_ray.training.speed.STEPS_THAT_REPAY", 4)
    trained(SpeedSettings())  # takes 4 steps
    accelerator = Accelerator(SpeedSettings(), torch.device("cuda"))
    assert [accelerator.should_compile(build_model(), steps) for steps in (3, 4)] == [False, True]


def test_one_thread_takes_the_steps_of_two():
    def steps(threads):
        torch.set_num_threads(threads)
        model = build_model(depth=3, embed_dim=64)
        start = weights_of(model)
        fit_images(model, random_images(512), Recipe(lr=0.01, epochs=2, batch_size=256), Context(0, WorkerRuntime()))
        return weights_of(model) - start

    usual = torch.get_num_threads()
    try:
        one, two = steps(1), steps(2)
    finally:
        torch.set_num_threads(usual)
    assert (one - two).norm() < 1e-3 * two.norm()


def test_auto_trains_uncompiled_and_says_why_where_compiling_fails(monkeypatch, caplog):
    def without_a_compiler(graph, inputs):
        raise RuntimeError("Failed to find C compiler.\n\nA page of advice")

    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=without_a_compiler))
    problem = compiler_problem.__wrapped__(torch.device("cpu"))
    monkeypatch.setattr("lethe_ray.training.speed.compiler_problem", lambda device: problem)
    gpu = torch.device("cuda")
    caplog.clear()
    assert not Accelerator(SpeedSettings(), gpu).should_compile(build_model(), 10**6)
    assert [("Failed to find C compiler)" in note, "resources.compile" in note) for note in caplog.messages] == [
        (True, True)
    ]
    problem = None
    assert Accelerator(SpeedSettings(), gpu).should_compile(build_model(), 10**6)
