"""The receipt, the page and `lethe-ray verify`."""

import hashlib
import json
import shutil
import subprocess

import browser
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from deletions import accuracy_of, arguments, checksums, of_class, path_of, receipt_in

from lethe_ray import load_results
from lethe_ray.cli import main
from lethe_ray.storage.receipts import checksum_of


def write_keys(root, name):
    key, pem = Ed25519PrivateKey.generate(), serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (root / f"{name}.pem").write_bytes(private)
    public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
    (root / f"{name}.pub").write_bytes(public)
    return key.public_key()


def edit(out, *, carefully=False, **changes):
    content = receipt_in(out) | changes
    (out / "receipt.json").write_text(json.dumps(content | ({"checksum": checksum_of(content)} if carefully else {})))


def test_the_receipt_leads_with_its_verdict_and_holds_true_hashes_and_no_path_of_this_machine(finished):
    root, out = finished[0], finished[0] / "out"
    receipt, page = receipt_in(out), (out / "report.html").read_text()
    assert list(receipt.items())[:2] == [("verdict", "forgotten"), ("subject", "<i>T-17</i>")]
    assert receipt["after"]["forget_acc"] == accuracy_of(out / "model", of_class(1)) == 0
    assert receipt["retained"] == {"count": 250 - len(of_class(1)), "sha256": checksums(out)[out / "retained.sha256"]}
    subprocess.run(["sha256sum", "--check", "--quiet", out / "retained.sha256"], cwd=root / "images", check=True)
    assert ('"/' in json.dumps(receipt), ":/" in json.dumps(receipt)) == (False, False)
    assert page.index("Verdict: forgotten") < page.index("&lt;i&gt;T-17") < page.index("Delete the listed files")
    assert [path.name for path in out.rglob("*.safetensors")] == ["model.safetensors"]
    run = load_results(out).trials.set_index("record").loc[receipt["record"]]
    assert run[list(receipt["after"])].to_dict() == pytest.approx(receipt["after"])
    assert main(["report", str(out)]) == 0


def test_measuring_again_gives_the_receipts_figures_and_needs_the_files(finished, capsys):
    root, line = finished[0], ["verify", str(finished[0] / "out"), "--data", str(finished[0] / "images")]
    assert main(line) == 0
    assert f"test_acc is {receipt_in(root / 'out')['after']['test_acc']:.2f} on" in capsys.readouterr().out
    edit(root / "out", after=receipt_in(root / "out")["after"] | {"test_acc": 99}, carefully=True)
    assert (main(line[:2]), main(line)) == (0, 1)
    (root / "images" / (listed := path_of(of_class(1)[3]))).unlink()
    assert (main(line), f"cannot be measured: {listed}." in capsys.readouterr().err) == (2, True)
    shutil.rmtree(root / "images/train/one")
    assert (main(line), "the listed files are not there" in capsys.readouterr().err) == (2, True)


def test_an_edit_shows_and_a_careful_one_shows_if_the_receipt_is_signed(finished, capsys):
    (root, line), out = finished, finished[0] / "out"
    public, _ = write_keys(root, "ours"), write_keys(root, "theirs")
    verify = ["verify", str(out), "--key", str(root / "ours.pub")]
    assert (main(verify), main([*line, "--sign", str(root / "ours.pem")]), main(verify)) == (1, 0, 0)
    assert receipt_in(out)["reissued"] >= receipt_in(out)["created"]
    public.verify((out / "receipt.sig").read_bytes(), (out / "receipt.json").read_bytes())
    assert (main([*verify[:3], str(root / "theirs.pub")]), main(line), main([*line, "--subject=other"])) == (1, 0, 2)
    for changes, cause in (
        ({"subject": "T-18"}, "has been edited"),
        ({"carefully": True}, "not a signature of this receipt"),
        ({"carefully": True, "doubts": {"too_few": ""}}, "does not follow from its tests"),
    ):
        edit(out, **changes)
        assert (main(verify), cause in capsys.readouterr().err) == (1, True)


def test_an_audit_attacks_the_exported_model_and_enters_the_receipt(finished):
    out = finished[0] / "out"
    assert main(["audit", str(out), "--relearn-epochs=0"]) == 0
    receipt = receipt_in(out)
    assert (receipt["audit"]["model"], receipt["audit"]["forget_acc"]) == (receipt["method"], 0)
    assert main(["verify", str(out)]) == 0


def request(root, rows, *more, model, out):
    (root / "delete.txt").write_text("\n".join(map(path_of, rows)))
    assert main(arguments(root, "--max-accuracy-drop=30", *more, model=model, out=out)) == 0
    return receipt_in(root / out)


def test_requests_form_a_chain_and_each_measures_the_earlier_ones_while_it_can(finished, capsys):
    root, first = finished[0], of_class(1)
    second = request(root, of_class(2), model="out/model", out="second")
    assert second["previous_receipt"] == hashlib.sha256((root / "out/receipt.json").read_bytes()).hexdigest()
    (earlier,) = second["earlier"]
    assert (earlier["measured"], earlier["tests"][0]["listed"]) == (
        len(first),
        accuracy_of(root / "second/model", first),
    )

    shutil.rmtree(root / "images/train/one")
    redone = request(root, of_class(2), model="second/model", out="third")
    assert [(one["number"], one["measured"]) for one in redone["earlier"]] == [(1, 0)]
    assert "Earlier request 1: not measured, as its files are gone" in capsys.readouterr().out
    ledgers = [(root / name / "model/lethe_ray.json").read_text() for name in ("second", "third")]
    assert (ledgers[0], redone["forgotten"], redone["verdict"]) == (ledgers[1], second["forgotten"], "forgotten")

    shutil.rmtree(root / "out")
    assert main(["verify", str(root / "third")]) == 0
    assert "The chain of 2 earlier receipts is whole" in capsys.readouterr().out
    (root / "third/chain" / f"{second['previous_receipt']}.json").write_text("{}")
    assert main(["verify", str(root / "third")]) == 1


def test_an_earlier_request_that_has_come_back_is_repaired(finished):
    root = finished[0]
    shutil.copy(root / "model/model.safetensors", root / "out/model")  # as if later training had undone it
    receipt = request(root, of_class(2)[:20], "--budget=60", model="out/model", out="second")
    assert (receipt["earlier"][0]["repaired"], receipt["previous_receipt"]) == (True, None)
    assert accuracy_of(root / "second/model", of_class(1)) < 5


@pytest.mark.slow
@pytest.mark.skipif(not (browser.CHROMIUM and browser.DRIVER), reason="needs `chromium` and `chromedriver`")
def test_the_page_opens_with_its_verdict_and_draws_the_receipts_histograms(finished):
    out = finished[0] / "out"
    with browser.chromium() as driver:
        driver.get((out / "report.html").as_uri())
        text = driver.execute_script("return document.body.innerText")
        bars = driver.execute_script(
            "return [...document.querySelectorAll('rect.listed')].map(x => x.getBBox().height)"
        )
    assert (text.strip().splitlines()[0], "<i>T-17</i>" in text) == ("Verdict: forgotten", True)
    shares = [share for one in receipt_in(out)["histograms"].values() for share in one["listed"]]
    assert [bar / max(bars) for bar in bars] == pytest.approx([share / max(shares) for share in shares], abs=0.01)
