"""Folders of images."""

import shutil

import numpy as np
import pytest
from PIL import Image

from tests.fitting.files import stripes
from trax_ring import data
from trax_ring.data import images
from trax_ring.data.prepared import DUPLICATE
from trax_ring.storage import images as image_files
from trax_ring.storage.ledger import Ledger


def noise(seed):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(4, 4), dtype=np.uint8))


def classes_in(folder, names, n_each=5, seed=0):
    for k, name in enumerate(names):
        (folder / name).mkdir(parents=True)
        for i in range(n_each):
            noise([seed, k, i]).save(folder / name / f"{i}.png")
    return folder


def prepared_from(folder, **options):
    """Checks that the ledgers add up, and that no image is in two parts."""
    prepared = data.from_images(folder, **options).prepared
    parts = prepared.training, prepared.validation, prepared.held_out
    assert sum(ledger.n_used for ledger in prepared.ledgers.values()) == sum(map(len, parts))
    pixels = [{x.tobytes() for x in part.read(np.arange(len(part)))} for part in parts]
    assert len(set().union(*pixels)) == sum(map(len, pixels))
    return prepared


@pytest.fixture
def folder(tmp_path):
    return stripes(tmp_path / "images")


def test_training_images_are_standardised_and_moved_and_held_out_ones_are_not(folder):
    (folder / "across" / "Thumbs.db").touch()
    (folder / "across" / "._p0_0.png").touch()
    inputs = data.from_images(folder, 4, shift=0.2, flip=True)
    assert inputs.coding.target.classes == ["across", "down"]
    x, _ = inputs.training.take(np.arange(len(inputs.training)))
    assert x.shape[1:] == (8, 8, 1)
    assert (x.mean(), x.std()) == pytest.approx((0, 1), abs=1e-4)
    moved = inputs.training_batch(0, 0)[0]
    assert any(not (x == image).all((1, 2, 3)).any() for image in moved)
    still = next(inputs.train_eval_stream(1))[0]
    assert all((x == image).all((1, 2, 3)).any() for image in still)


def test_folders_called_train_and_test_are_parts_and_not_classes(tmp_path):
    stripes(tmp_path / "Train")
    stripes(tmp_path / "test", 3, seed=1)
    stripes(tmp_path / "val", 2, seed=2)
    inputs = data.from_images(tmp_path)
    assert (len(inputs.training), len(inputs.held_out)) == (24, 6)
    assert inputs.prepared.ledgers["Data"].aside == {
        "outside 'Train' and 'test'": (4, "val/across/p0_0.png")
    }
    assert inputs.coding.target.classes == ["across", "down"]


def test_a_group_in_the_names_stays_whole(folder):
    prepared = data.from_images(folder, group=r"p\d+(?=_)").prepared
    one, other = (
        {n.split("/")[1][:2] for n in p.names} for p in (prepared.training, prepared.held_out)
    )
    assert one and other and not one & other


@pytest.mark.parametrize(
    ("name", "cause"),
    [("down/broken.jpg", "Cannot read the image .*broken.jpg"), ("loose.png", "has no class")],
)
def test_a_bad_image_is_named(folder, name, cause):
    (folder / name).write_text("no image")
    with pytest.raises(ValueError, match=cause):
        data.from_images(folder)


def test_one_class_and_an_image_past_the_limit_are_refused(folder, monkeypatch):
    monkeypatch.setattr(image_files, "MAX_PIXELS", 100)
    with pytest.raises(ValueError, match="more than 100 pixels"):
        data.from_images(folder)
    monkeypatch.undo()
    shutil.rmtree(folder / "down")
    with pytest.raises(ValueError, match="one class"):
        data.from_images(folder)


def test_classes_are_kept_as_their_folders_are_written(tmp_path):
    names = ["01", "1", "1.1", "1.10", "2", "A", "a", "a ", "NA"]
    assert prepared_from(classes_in(tmp_path, names)).coding.target.classes == names


def test_another_folder_is_matched_to_a_class_only_where_one_alone_fits(tmp_path):
    known = ["AB", "Ab", "caf\xe9", "Cat", "dog"]
    coding = prepared_from(classes_in(tmp_path / "a", known)).coding
    later = classes_in(tmp_path / "b", ["DOG", "ab", "cafe\u0301", "cat", "dog"], 1)
    assert images.labelled(later, coding, ledger := Ledger()).targets.tolist() == [-1, -1, 2, 3, 4]
    assert ledger.remarks == {
        "taken for the class 'caf\xe9'": (1, "cafe\u0301/"),
        "taken for the class 'Cat'": (1, "cat/"),
        "of a class that training never saw, so a miss": (2, "DOG/0.png"),
    }


def test_one_name_in_two_unicode_forms_is_refused_until_the_folders_are_joined(tmp_path):
    classes_in(tmp_path, ["caf\xe9", "cafe\u0301", "tea"])
    with pytest.raises(ValueError, match=r"u0301' and 'caf.xe9'. Move the images into one"):
        data.from_images(tmp_path)
    (tmp_path / "cafe\u0301").rename(tmp_path / "caf\xe9" / "more")
    assert prepared_from(tmp_path).coding.target.counts == [8, 4]


def test_a_folder_called_train_that_may_be_a_class_is_refused_and_the_advice_works(tmp_path):
    classes_in(tmp_path, ["car", "plane", "train/steam", "train/diesel"])
    with pytest.raises(ValueError, match=r"name it as the folder to read.* rename it"):
        data.from_images(tmp_path)
    assert prepared_from(tmp_path / "train").coding.target.classes == ["diesel", "steam"]
    (tmp_path / "train").rename(tmp_path / "trains")
    assert prepared_from(tmp_path).coding.target.classes == ["car", "plane", "trains"]


def test_parts_without_class_folders_are_refused_until_they_have_some(tmp_path):
    with pytest.raises(ValueError, match="name parts and not classes"):
        data.from_images(classes_in(tmp_path, ["train", "test"]))
    for file in list(tmp_path.glob("*/*")):
        (place := file.with_name("ab"[int(file.stem) % 2])).mkdir(exist_ok=True)
        file.rename(place / file.name)
    assert prepared_from(tmp_path).coding.target.classes == ["a", "b"]


def test_without_duplicates_the_split_is_the_one_that_earlier_runs_were_trained_on(folder):
    prepared = prepared_from(folder, validation=0.1)
    assert [name[:-4] for name in (*prepared.validation.names, *prepared.held_out.names)] == [
        "across/p3_6",
        "down/p1_2",
        "across/p1_2",
        "across/p3_7",
        "down/p0_0",
        "down/p0_1",
        "down/p3_7",
    ]


@pytest.mark.parametrize("group", [None, r"\d+\.\w+"])
def test_duplicates_under_any_name_are_in_one_part(folder, group):
    for file in list(folder.glob("*/*")):
        with Image.open(file) as image:
            image.convert("RGB").save(file.with_name(f"copy {file.stem}.bmp"))
    for seed in range(3):
        options = {"validation": 0.0 if group else 0.2, "held_out": 0.6 if group else 0.2}
        ledger = prepared_from(folder, group=group, seed=seed, **options).ledgers["Data"]
        assert ledger.n_read == 48 and list(ledger.aside) == [DUPLICATE] * bool(group)


def test_a_held_out_folder_loses_a_few_duplicates_and_is_refused_for_many(folder, tmp_path):
    other = stripes(tmp_path / "other", 3, seed=1)
    shutil.copy(folder / "down/p0_0.png", other / "across/again.png")
    ledger = prepared_from(folder, held_out=other).ledgers["Held-out data"]
    assert ledger.aside == {DUPLICATE: (1, "file across/again.png")}
    with pytest.raises(ValueError, match=r"24 of the 24 held-out .* leave out held_out"):
        data.from_images(folder, held_out=shutil.copytree(folder, tmp_path / "copy"))
    assert len(prepared_from(folder).held_out) == 5


@pytest.mark.parametrize("n_files", [1, 5])
def test_the_pages_of_a_file_stay_together_if_its_class_has_other_files(tmp_path, n_files):
    for k, name in enumerate("ab"):
        (tmp_path / name).mkdir()
        for i in range(n_files):
            first, *more = *(noise([k, i, page]) for page in range(9)), Image.new("L", (4, 4))
            first.save(tmp_path / name / f"{i}.tif", save_all=True, append_images=more)
    prepared = prepared_from(tmp_path)
    assert prepared.ledgers["Data"].n_read == 20 * n_files and len(prepared.held_out)
    parts = prepared.training, prepared.held_out
    one, other = ({name.partition("#")[0] for name in part.names} for part in parts)
    assert bool(one & other) == (n_files == 1)


def test_an_image_that_changed_makes_another_run(folder):
    before = data.from_images(folder)
    with Image.open(file := folder / before.prepared.training.names[0]) as image:
        image.rotate(180).save(file)  # which leaves the mean and the spread as they were
    changed = before.facts().items() - data.from_images(folder).facts().items()
    assert [subject for subject, _ in changed] == ["version of the data"]


def test_each_page_is_an_example_to_predict(folder, tmp_path):
    noise(0).save(tmp_path / "scan.tif", save_all=True, append_images=[noise(1)])
    coding = data.from_images(folder, size=4).coding
    examples = images.unlabelled(tmp_path / "scan.tif", coding, ledger := Ledger())
    assert examples.names.tolist() == ["scan.tif", "scan.tif#page=2"]
    np.testing.assert_allclose(
        255 * examples.read(np.arange(2))[..., 0], [noise(0), noise(1)], 1e-6
    )
    assert str(ledger) == "2 images read, 2 used"
