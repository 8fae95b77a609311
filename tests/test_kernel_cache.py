"""Kernels compiled at run time: the cache on disk, and machines with no compiler."""

import shutil
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from test_codegen import formula
from torch.testing import assert_close

from liefm import fuse, so3
from liefm.codegen.program import Pass
from liefm.kernels import jit

STEP = Pass(formula("doubled", lambda x: 2.0 * x, [()], [()]))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LIEFM_CACHE", str(tmp_path))
    monkeypatch.setattr(jit, "_broken_compilers", set())
    jit._warn_once.cache_clear()
    return tmp_path / "kernels"


def as_a_new_process(step=STEP):
    return jit.compile_body.__wrapped__(step, "baseline", "", False)


def test_a_later_process_needs_no_compiler(folder, monkeypatch):
    address = as_a_new_process()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    monkeypatch.setenv("CXX", "false")
    assert as_a_new_process() == address != 0


def test_a_fused_kernel_is_found_without_its_source_until_liefm_changes(folder, monkeypatch):
    step = Pass(fuse((3,))(lambda v: so3.exp(v) @ v)._plan(False, ())[0].formula)
    address = as_a_new_process(step)
    with monkeypatch.context() as patch:
        patch.setattr(jit, "library_source", lambda *_: pytest.fail("it printed the source"))
        assert as_a_new_process(step) == address != 0
    monkeypatch.setattr(jit, "_generator", lambda: "that of another version")
    assert as_a_new_process(step)
    assert len(list(folder.iterdir())) == 2


def test_racing_compilers_leave_one_library(folder):
    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(as_a_new_process, [STEP] * 3))
    assert len(list(folder.iterdir())) == 1


@pytest.mark.parametrize("damage", [lambda b: b[:2000], lambda b: b[:-900] + b"\xff" + b[-899:]])
def test_a_damaged_library_is_compiled_again(folder, damage):
    as_a_new_process()
    (path,) = folder.iterdir()
    whole = path.read_bytes()
    path.unlink()  # this process has it mapped
    path.write_bytes(damage(whole))
    assert as_a_new_process()
    assert [path.read_bytes() for path in folder.iterdir()] == [whole]


def test_an_upgrade_finds_nothing_stale_and_the_oldest_libraries_go(folder, monkeypatch):
    as_a_new_process()
    (old,) = folder.iterdir()
    monkeypatch.setattr(jit, "_headers", lambda: "those of another version")
    monkeypatch.setattr(jit, "_CACHE_BYTES", old.stat().st_size * 1.5)
    as_a_new_process()
    (new,) = folder.iterdir()
    assert new != old


def test_a_folder_that_others_can_write_to_is_not_used(folder):
    folder.mkdir()
    folder.chmod(0o777)
    with pytest.warns(RuntimeWarning, match="other users can write"):
        assert as_a_new_process()
    assert not list(folder.iterdir())


@pytest.mark.parametrize("compiler", ["no-such-compiler", shutil.which("false")])
def test_with_no_compiler_it_warns_once_and_gives_the_same(compiler, monkeypatch):
    def body(v):
        return so3.exp(v) @ v.cos() * len(compiler)

    monkeypatch.setenv("CXX", compiler)
    fused, v = fuse((3,))(body), torch.randn(4, 3, requires_grad=True)
    with pytest.warns(RuntimeWarning, match="op by op") as caught:
        got = fused(v), torch.autograd.grad(fused(v).sum(), v)[0], fused.jacobians(v, argnums=0)[1]
    assert len(caught) == 1
    slopes = torch.vmap(torch.func.jacrev(body))(v)
    assert_close(got, (torch.vmap(body)(v), slopes.sum(1), slopes), atol=1e-4, rtol=1e-4)
