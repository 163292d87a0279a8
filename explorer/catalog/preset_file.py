"""A user's preset: a TOML file in the format of the shipped ones."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field

from archmodels.families.common import NOMINAL_CLOCK
from archmodels.families.family import Family
from archmodels.knobs import Knob, Value
from archmodels.networks.knobs import COEFFICIENTS
from archmodels.presets import NETWORKS, POOLS, PRESETS, SYSTEM_KNOBS, Preset, build_preset
from archmodels.registry import KNOBS
from archmodels.software.figures import FIGURES, NO_LOSSES
from archmodels.software.profile import LIBRARIES, NAMES, PROFILES, Profile
from explorer.catalog.family_file import family_in, installed_presets, named_family
from explorer.catalog.profile_file import find_profile, running
from explorer.catalog.scale_sim import scale_sim_document
from explorer.inputs.errors import advice, one_of, refusal
from explorer.inputs.knobs import parse_value
from explorer.inputs.links import Links, linked
from explorer.inputs.paths import PathLike, is_file, similar_files, user_path, write_output
from explorer.inputs.toml import Table, read_toml, validate
from explorer.migrations import FORMAT
from explorer.migrations.files import preset_tables, take_format

MAX_BYTES = 1_000_000
MAX_ANCESTORS = 16
USUAL_NETWORK = "pcie"
HEADING = "# An archsweep preset, saved from a run.\n"
PROFILE_HEADING = "# An archsweep software profile, saved from a run.\n"


class PresetFile(Table):
    inherits: str | None = None
    family: str | None = None
    network: str | None = None
    software: str | None = None
    server: str | None = None
    library: str | None = None
    summary: str = "A preset file."
    measured: bool = False  # means something only in a shipped file, of which this may be a copy
    same_die_as: str | None = None  # likewise
    estimated: dict[str, Any] = Field(default_factory=dict)
    published: dict[str, dict[str, Any]] = Field(default_factory=dict)  # by source


def find_preset(
    name: PathLike, place: str = "", folder: Path = Path(), heirs: tuple[str, ...] = (), links: Links | None = None
) -> Preset:
    """A shipped preset, or a file from `folder`, which keeps the name that it was given."""
    name = str(name).strip()
    if name.lower() in PRESETS:
        return PRESETS[name.lower()]
    if is_file(path := folder / user_path(name)):
        return _read(name, path, heirs, {} if links is None else links)
    if path.suffix.lower() in (".toml", ".cfg") or "/" in name:
        raise refusal(place, f"there is no preset file {str(path)!r}. {similar_files(path)}")
    if name.lower() in (others := installed_presets()):
        return replace(_read(name.lower(), others[name.lower()], heirs, {}), files=())
    raise refusal(place, f"there is no preset {name!r}. {advice(name, [*PRESETS, *others])}")


def _read(name: str, path: Path, heirs: tuple[str, ...], links: Links) -> Preset:
    place, resolved = str(path), str(path.resolve())
    if resolved in heirs or len(heirs) >= MAX_ANCESTORS:
        raise refusal(place, f"inherits from itself, or through more than {MAX_ANCESTORS} files.")
    document = scale_sim_document(path) if path.suffix.lower() == ".cfg" else read_toml(path, MAX_BYTES)
    if "space" in document:
        raise refusal(place, "is a sweep, not a preset. To make a preset of one of its designs, see: archsweep save")
    if loose := [key for key in document if key in KNOBS and key not in PresetFile.model_fields]:
        raise refusal(place, f'{loose[0]} belongs under [estimated], or under [published."its source"].')
    version = take_format(document, place)
    file = validate(PresetFile, document, place)

    if file.inherits and not (file.family or file.network):
        parent = file.inherits if file.inherits.lower() in PRESETS else linked(links, path, "inherits", file.inherits)
        base = find_preset(parent, f"{place}, inherits", path.parent, (*heirs, resolved), links)
        figures = _figures(file, version, base.family, base, place)
    elif file.family and not file.inherits:
        family, source = _family(file.family, path, links)
        network = one_of(file.network or USUAL_NETWORK, NETWORKS, what="network", place=place)
        figures = _figures(file, version, family, None, place)
        own = (*family.knobs, *family.coefficients)
        if missing := [
            knob.name for knob in own if knob.default is None and knob.name not in (*figures, NOMINAL_CLOCK.name)
        ]:
            raise refusal(place, f"a whole {family.name} chip also needs {', '.join(missing)}. Or use inherits.")
        of_chip = {key: value for key, value in figures.items() if key not in FIGURES}
        whole = {"family": family.name, "network": network, "summary": "", "estimated": of_chip}
        base = replace(
            build_preset(name, {name: whole}, family), family_file=source, files=source[:1] if source else ()
        )
    else:
        raise refusal(place, 'a preset has either inherits, as in inherits = "tpu-v4", or a family.')
    if file.software:
        usual = file.software if file.software.lower() in NAMES else linked(links, path, "software", file.software)
        base = running(base, find_profile(usual, f"{place}, software", path.parent, links=links), for_all_work=False)
    if file.server:
        base = replace(base, server=one_of(file.server, NAMES, what="shipped profile", place=f"{place}, server"))
    if file.library:
        base = replace(base, library=one_of(file.library, LIBRARIES, what="kernel library", place=f"{place}, library"))
    return replace(
        base,
        name=name,
        summary=file.summary,
        values={key: figures.get(key, value) for key, value in base.values.items()},
        coefficients={key: float(figures.get(key, value)) for key, value in base.coefficients.items()},
        estimates={key: float(figures.get(key, value)) for key, value in base.estimates.items()},
        losses={**base.losses, **{key: float(value) for key, value in figures.items() if key in FIGURES}},
        files=(*base.files, str(path.absolute())),
    )


def _family(written: str, path: Path, links: Links) -> tuple[Family, tuple[str, str] | None]:
    file, _, name = written.strip().rpartition(":")
    if not file and name.lower().endswith(".py"):
        raise refusal(f"{path}, family", f'also say which Family of that file, as in "{name}:FAMILY".')
    if not file:
        return named_family(name, str(path)), None
    source = (path.parent / user_path(linked(links, path, "family", file))).absolute()
    return family_in(source, name, f"{path}, family"), (str(source), name)


def _figures(file: PresetFile, version: int, family: Family, base: Preset | None, place: str) -> dict[str, Value]:
    declared = (*family.knobs, *SYSTEM_KNOBS, *family.coefficients, *COEFFICIENTS)
    legal: dict[str, Knob] = FIGURES | {knob.name: knob for knob in declared}
    tables = {"estimated": file.estimated} | {f"published.{source!r}": t for source, t in file.published.items()}
    figures: dict[str, Value] = {}
    for heading, table in preset_tables(tables, version, family.name, base, place).items():
        where = f"{place}, [{heading}]"
        for name, given in table.items():
            if name in (*PresetFile.model_fields, "format") and name not in legal:
                raise refusal(where, f"{name!r} belongs above the file's first [table].")
            if name not in legal:
                hint = "It is a workload's, or another family's." if name in KNOBS else advice(name, legal)
                raise refusal(where, f"a {family.name} preset has no figure {name!r}. {hint}")
            if name in figures:
                raise refusal(where, f"{name} is set twice. Keep one.")
            figures[name] = parse_value(legal[name], given, where)
    return figures


def write_preset(preset: Preset, values: Mapping[str, Value], summary: str, path: Path) -> None:
    """It holds all that differs from the shipped chip, calibrated coefficients too. Its other files go beside it."""
    _check_is_saved(path, HEADING, "preset")
    base = PRESETS.get(preset.name) or PRESETS.get(preset.chip)
    figures: dict[str, Value] = {
        **{name: values[name] for name in preset.values if not name.startswith(POOLS)},
        **preset.coefficients,
    }
    if base:
        own = {**base.values, **base.coefficients}
        keys, figures = {"inherits": base.name}, {name: value for name, value in figures.items() if value != own[name]}
    else:
        keys = {"family": preset.family.name, "network": preset.network}
    if preset.family_file:
        source, own_name = preset.family_file
        code = Path(source).read_bytes()
        beside = path.with_name(f"family-{hashlib.sha256(code).hexdigest()[:12]}.py")
        write_output(beside, code)
        keys["family"] = f"{beside.name}:{own_name}"
    software = preset.profile(values["software"])
    if preset.software not in NAMES:
        beside = path.with_name(f"{path.stem}-software.toml")
        _write_profile(preset.profiles[preset.software], beside)
        keys["software"] = beside.name
    elif not base or (preset.software, preset.server) != (base.software, base.server):
        keys["software"] = preset.software
    if preset.server and "software" in keys:
        keys["server"] = preset.server
    if preset.library in LIBRARIES and (not base or preset.library != base.library):
        keys["library"] = preset.library
    uncalibrated = replace(preset, profiles={**preset.profiles, **PROFILES}).profile(software.name).figures
    changed = {name: loss for name, loss in preset.losses_under(software).items() if loss != uncalibrated[name]}
    figures |= changed
    write_output(
        path, f"{HEADING}format = {FORMAT}\n{_lines(keys | {'summary': summary})}\n[estimated]\n{_lines(figures)}"
    )


def _write_profile(profile: Profile, path: Path) -> None:
    """As one file, with all that it inherits from a user's other files."""
    _check_is_saved(path, PROFILE_HEADING, "profile")
    stated: set[str] = set()
    ancestor: Profile | None = profile
    while ancestor and ancestor.name not in NAMES:
        stated, ancestor = stated | {*ancestor.estimated, *ancestor.fitted}, ancestor.parent
    shipped = PROFILES[ancestor.name].figures if ancestor else NO_LOSSES
    figures = {name: value for name, value in profile.figures.items() if name in stated or value != shipped[name]}
    keys = {
        "inherits": ancestor.name if ancestor else "",
        "summary": profile.summary,
        "unfused": sorted(profile.unfused),
        "direct_all_reduce": profile.direct_all_reduce,
        "mixes_prefill": profile.mixes_prefill,
        "for_training": profile.for_training,
        "for_collectives": profile.for_collectives,
    }
    given = {name: value for name, value in keys.items() if value != ""}
    write_output(path, f"{PROFILE_HEADING}format = {FORMAT}\n{_lines(given)}\n[estimated]\n{_lines(figures)}")


def _check_is_saved(path: Path, heading: str, what: str) -> None:
    if is_file(path) and not path.read_bytes().startswith(heading.encode()):
        raise refusal(str(path), f"exists, and is not a saved {what}. Give another --out.")


def _lines(table: Mapping[str, object]) -> str:
    # JSON's numbers and strings are TOML's too, once DEL is escaped.
    lines = (f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in table.items())
    return "".join(lines).replace("\x7f", "\\u007f")
