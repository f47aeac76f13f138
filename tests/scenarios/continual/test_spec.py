import numpy as np
import pytest
from support import continual_sweep, plan_of, scenario_of, tasks_of, tiny_sweep, write_sweep

from lethe_ray.cli import main
from lethe_ray.methods.continual.base import FASHION, LATENT, MNIST, ContinualMethod, Setting
from lethe_ray.methods.registry import built_in_methods
from lethe_ray.training.context import Context

METHODS = built_in_methods(ContinualMethod)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("[{learn: [0, 1]}, {suppress: [2]}]", "tasks[1].suppress[0] = 2: task 2 suppresses class 2, which no earlier"),
        ("[{learn: [0, 1]}, {suppress: [1]}, {suppress: [1]}]", "task 3 suppresses class 1, which is already"),
        ("[{suppress: [0]}, {learn: [0]}]", "task 1 suppresses class 0"),
        (
            "[{learn: [0, 10]}]",
            "tasks[0].learn[1] = 10: in task 1, the data has no such class. Use a number from 0 to 9",
        ),
        ("[{learn: [0, -1]}]", "no such class"),
        ("[{learn: [0, true]}]", "no such class"),
        ("[{learn: [0, cat]}]", 'tasks[0].learn[1] = "cat": in task 1, the data has no such class'),
        ("[{learn: [0, 1, 0]}]", "task 1 lists class 0 twice"),
        ("[{learn: [0]}, {learn: []}]", "tasks[1].learn = []: this task is empty"),
        ("[{learn: [0]}, {}]", "tasks[1] = {}: needs exactly one of"),
        ("[{learn: [0, 1], suppress: [1]}]", "needs exactly one of"),
        ("[{learn: [0]}, {supress: [0]}]", "Did you mean 'suppress'?"),
        ("[{learn: 3}]", "tasks[0].learn = 3: must be a list"),
        ("[{learn: [0, 1]}, {suppress: [1, 0]}]", "after task 2 the sequence retains nothing"),
        ("[]", "must be ciul_a, ciul_b or a list"),
        ("ciul-a", "Did you mean 'ciul_a'?"),
        ("null", "scenario.tasks: is missing"),
        ("methods.lethevit={}", "methods.lethevit = {}: lethevit needs a scenario of type one_shot"),
        ("methods.er.type=ft", "ft needs a scenario of type one_shot"),
        ("methods.joint={type: er}", "clashes with the reference model joint"),
        ("methods.er.batch_size=1", "batch_size = 1: must be greater than or equal to 2"),
        ("scenario.type=null", "scenario.tasks = [{"),
        ("scenario.forget={fraction: 0.1}", "belongs to a scenario of type one_shot"),
        ("scenario.model={name: resnet18}", "Use one of: dnn1, dnn2, cnn1."),
        ("scenario.data.train_size=20", "has no validation image"),
        ("scenario.encoder={name: resnet1}", 'scenario.encoder.name = "resnet1": timm has no such model'),
        ("scenario.encoder={name: supcon, training: {backbone: x}}", "scenario.encoder.training.backbone"),
        ("scenario.encoder={name: supcon, training: {backbone: vit_tiny_patch16_224}}", "cannot take 8 by 8 pixels"),
        ("scenario.encoder={name: resnet18, training: {epochs: 1}}", "has no effect with the encoder resnet18"),
        ("search.require={retention: {min: 70}}", "retention is never above 1"),
        ("search.require={suppressed_acc: {max: 5}}", "suppressed_acc is never above 1"),
        (
            "matrix={scenario.tasks: [ciul_a, [{learn: [0, 1]}]]}",
            "suppression cannot be an objective of every scenario: with tasks=L[0,1], the sequence has no suppress",
        ),
        ("search.objectives={avg_gap: min}", "unknown metric"),
    ],
)
def test_bad_input_is_exit_2_and_names_its_cause(tmp_path, capsys, change, message):
    assignment = change if "=" in change else f"scenario.tasks={change}"
    file = write_sweep(tmp_path / "sweep.yaml", continual_sweep(tmp_path / "runs", assignment))
    assert main(["sweep", str(file)]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "runs").exists()


def test_a_continual_method_is_refused_in_a_one_shot_scenario():
    with pytest.raises(ValueError, match=r"methods\.er = \{\}: er needs a scenario of type continual"):
        plan_of(tiny_sweep("unused", "methods.er={}"))


def test_a_bad_sequence_is_refused_before_its_data_is_downloaded():
    sweep = continual_sweep("unused", "scenario.data={name: mnist}", "scenario.tasks=[{learn: [0, 10]}]")
    with pytest.raises(ValueError, match="no such class"):
        plan_of(sweep).prepare(dry_run=True)


def test_a_named_sequence_says_which_classes_it_needs(tmp_path):
    images, labels = np.zeros((40, 4, 4), np.uint8), np.arange(40) % 4
    np.savez(tmp_path / "four.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    with pytest.raises(ValueError, match='"ciul_a": needs the classes 0 to 9: in task 1'):
        scenario_of(continual_sweep("unused", f"scenario.data={{npz: {tmp_path}/four.npz}}", "scenario.tasks=ciul_a"))


def test_without_a_request_suppression_is_no_objective():
    only_learning = "scenario.tasks=[{learn: [0, 1]}, {learn: [2]}]"
    assert list(plan_of(continual_sweep("unused", only_learning)).objectives) == ["retention", "stored_samples"]
    with pytest.raises(ValueError, match="cannot be measured: the sequence has no suppress task"):
        plan_of(continual_sweep("unused", only_learning, "search.require={suppressed_acc: {max: 0.1}}"))


@pytest.mark.parametrize(
    ("name", "options", "warning"),
    [
        ("er", {"reset": "never"}, "setting reset has no effect here, because no request is trained at once."),
        ("er", {"reset": "never", "suppress": "at_once"}, None),
        ("sa", {"rts_filter": False, "gamma": 2}, "setting gamma has no effect here, because no request is acted on."),
        ("ar", {"components": 50}, "50 components make a grid of 5 by 10. The paper's grids are square."),
        ("sft", {}, None),
    ],
)
def test_options_that_cannot_do_what_they_say_are_noted(name, options, warning):
    assert METHODS[name].parse(options).warning(tasks_of("L01", "S1", "L2")) == warning


def test_a_matrix_labels_sequences_as_the_paper_does_and_a_note_names_its_own():
    matrix = "matrix={scenario.tasks: [ciul_a, [{learn: [3, 4, 5]}, {suppress: ['4']}]]}"
    prepared = plan_of(continual_sweep("unused", matrix, "methods={sft: {}}")).prepare(dry_run=True)
    assert list(prepared.scenarios) == ["tasks=ciul_a", "tasks=L[3-5] S[4]"]
    (note,) = (note for note in prepared.notes if note.startswith("sft"))
    assert note.endswith("no learn task to fade in. (Scenario tasks=L[3-5] S[4].)")


def test_the_key_follows_what_results_depend_on():
    def key(*changes):
        return scenario_of(continual_sweep("unused", *changes)).key

    assert key() == key("scenario.tasks=[{learn: ['2', 1, 0]}, {suppress: [1]}, {learn: [4, 3]}]")
    assert key() == key("scenario.model={name: dnn1}", "scenario.encoder={name: none}")
    changes = ["scenario.model={name: cnn1}", "scenario.training.epochs=6", "scenario.data.test_size=200"]
    changes.append("scenario.tasks=[{learn: [0, 1, 2]}, {learn: [3, 4]}, {suppress: [1]}]")
    assert len({key(), *map(key, changes)}) == 5


@pytest.mark.parametrize(
    ("paper", "epochs", "stored", "latent", "components", "sigma"),
    [(MNIST, 100, 50, 25, 100, 1.768), (FASHION, 100, 50, 50, 256, 2.828), (LATENT, 200, 100, 100, 256, 1.414)],
)
def test_the_defaults_are_those_of_section_5(paper, epochs, stored, latent, components, sigma):
    setting = Setting((1, 8, 8), 10, paper, paper.network, "dnn1")
    made = {name: method().learner(setting, Context(0)) for name, method in METHODS.items()}

    def told(recipe):
        return recipe.optimizer, recipe.lr, recipe.momentum, recipe.weight_decay, recipe.epochs, recipe.batch_size

    assert told(made["er"].recipe) == ("sgd", 1e-3, 0, 0, epochs, 128)
    assert made["er"].buffer._per_class == stored
    for name in ("dgr", "sa"):
        assert told(made[name].recipe) == ("sgd", 1e-3, 0, 0, 100, 128)
        assert (told(made[name].vae_recipe), made[name].vae.latent) == (("adam", 1e-4, 0.9, 0, epochs, 128), latent)
    assert told(made["sft"].recipe) == ("adam", 1e-4, 0.9, 0, epochs, 128)
    assert told(made["ewc"].recipe) == ("adam", 1e-4, 0.9, 0, 100, 128)
    assert (len(made["ar"].mixture.means), made["ar"].later_sigma) == (components, pytest.approx(sigma, abs=1e-3))
