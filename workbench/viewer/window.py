"""The viewer's window, which shows clean and attacked meshes side by side with one camera."""

import math
import time
from itertools import count
from pathlib import Path

import numpy as np
import polyscope as ps
import polyscope.imgui as gui

from meshwb.core.errors import InputError, MeshwbError
from meshwb.core.mesh.mesh import Floats
from meshwb.workbench.render import captions
from meshwb.workbench.render.colormaps import NO_MAP, ColorScale, find_map
from meshwb.workbench.render.walk_lines import WALKS
from meshwb.workbench.viewer import hud, panel
from meshwb.workbench.viewer.collection import (
    SceneCollection,
    collect_overlays,
    count_paths,
    list_maps,
)
from meshwb.workbench.viewer.launch import run_viewer
from meshwb.workbench.viewer.polyscope_scene import LENGTH_SCALE, PolyscopeScene, camera_direction
from meshwb.workbench.viewer.request import MAX_MORPH, ViewOptions, ViewRequest

SIZE = (1360, 820)
MAX_COLUMNS = 3
MORPH_STEP = 0.25
ZOOM_STEP = 1.12
ANIMATION_SECONDS = 2.0
"""The period of the animation from clean to attacked and back."""


class Window:
    """The window's state and its per-frame callback.

    Polyscope has only one viewport. So the meshes are placed in a grid that faces an orthographic
    camera, and slice planes clip each to its cell, which looks like linked views.
    """

    def __init__(self, collection: SceneCollection, index: int, options: ViewOptions) -> None:
        self.collection = collection
        self.index = index
        self.options = options
        self.polyscope_scene: PolyscopeScene | None = None
        self.scale: ColorScale | None = None
        self.playing = False
        self.message = ""
        cells = len(collection.beside) + 2 if collection.source.is_dir() else 1
        self._rows = math.ceil(cells / MAX_COLUMNS)
        self._columns = math.ceil(cells / self._rows)
        self._planes = {
            (axis, border, side): ps.add_slice_plane(f"{axis} {border} {side}")
            for axis, cells_along in enumerate((self._columns, self._rows))
            for border in range(1, cells_along)
            for side in (-1, 1)
        }
        """Two for each border between columns (axis 0) or rows (1). Each keeps one side of it."""
        self._drawn: ViewOptions | None = None
        self._arranged: object = None
        self._zoom: float | None = None
        """None until the camera is placed."""

    def show(self) -> None:
        """Open the window, and return when it is closed."""
        ps.set_window_size(*SIZE)
        ps.set_max_fps(30)
        ps.set_SSAA_factor(2)
        ps.set_view_projection_mode("orthographic")
        for plane in self._planes.values():
            plane.set_draw_plane(False)
            plane.set_draw_widget(False)
        ps.set_configure_imgui_style_callback(panel.set_style)
        ps.set_user_callback(self._frame)
        self.go_to(self.index)
        ps.show()

    def go_to(self, index: int) -> None:
        """Show the mesh at `index`, which wraps around. A damaged result shows a message."""
        self.index = index % len(self.collection.names)
        self.message = ""
        self.scale = None
        self._drawn = None
        self._arranged = None
        try:
            self.polyscope_scene = PolyscopeScene(self.collection.scenes(self.index))
        except InputError as error:
            ps.remove_all_structures()
            self.polyscope_scene = None
            self.message = str(error)

    def show_map(self, name: str) -> None:
        """Switch to another heat map."""
        fixed = isinstance(self.options.scale, float)  # in the units of the previous map
        self.options = self.options.replace(
            heat_map=name, scale="run" if fixed else self.options.scale
        )

    def toggle_overlay(self, name: str) -> None:
        """Show or hide an overlay."""
        self.options = self.options.replace(
            overlays=tuple(sorted({name} ^ set(self.options.overlays)))
        )

    def next_walk(self) -> None:
        """Cycle through each walk in turn, then all walks, then none."""
        saved = count_paths(self.polyscope_scene.scenes if self.polyscope_scene else ())
        if WALKS not in self.options.overlays:
            self.options = self.options.replace(walk=1)
        elif self.options.walk:
            self.options = self.options.replace(walk=(self.options.walk + 1) % (saved + 1))
            return
        self.toggle_overlay(WALKS)

    def toggle_sweep(self) -> None:
        """Show or hide the chart of the sweep."""
        self.options = self.options.replace(sweep=not self.options.sweep)

    def reset_camera(self) -> None:
        """Return to the initial view in the next frame."""
        self._zoom = None

    def save_figure(self) -> None:
        """Write a screenshot from the current viewpoint to a new file in the working folder."""
        if self.polyscope_scene is None:
            return
        x, y, z = -ps.get_view_camera_parameters().get_look_dir()
        collection = self.collection
        scenes = self.polyscope_scene.scenes
        mesh = collection.names[self.index]
        options = self.options.replace(
            azimuth=round(float(np.degrees(np.arctan2(y, x))), 1),
            elevation=round(float(np.degrees(np.arctan2(z, np.hypot(x, y))).clip(-89, 89)), 1),
            heat_map=self.options.heat_map if self.scale else NO_MAP,
            overlays=tuple(
                name for name in self.options.overlays if name in collect_overlays(scenes)
            ),
            walk=self.options.walk if self.options.walk <= count_paths(scenes) else 0,
        )
        try:
            stem = mesh if scenes[0].result else collection.source.stem
            candidates = (Path.cwd() / f"{stem}-{number}.png" for number in count(1))
            path = next(path for path in candidates if not path.exists())
            run_viewer(
                ViewRequest(
                    source=collection.source,
                    beside=collection.beside,
                    mesh=mesh,
                    options=options,
                    figure=path,
                )
            )
            self.message = f"Saved {path}"
        except (MeshwbError, OSError) as error:
            self.message = str(error)

    def _frame(self) -> None:
        self._read_keys()
        left = panel.draw(self)
        bottom = hud.draw_status(self.message, left)
        if self.polyscope_scene:
            self._update(self.polyscope_scene, left, bottom)

    def _update(self, polyscope_scene: PolyscopeScene, left: float, bottom: float) -> None:
        options = self.options
        if self.playing:
            phase = (1 - np.cos(2 * np.pi * time.monotonic() / ANIMATION_SECONDS)) / 2
            options = options.replace(morph=round(max(options.morph, 1) * phase, 2))
        if options != self._drawn:
            self.scale = self.collection.scale(self.index, options)
            self._drawn = options
            polyscope_scene.apply_options(options, self.scale)
            self._arranged = None  # another walk is a new structure
        if len(polyscope_scene.scenes) == 1:
            bottom = hud.draw_result_info(polyscope_scene.scenes[0], options, left, bottom)
        corner = np.array([left, 0])
        cell = np.array([gui.GetIO().DisplaySize[0] - left, bottom]) / (self._columns, self._rows)
        self._arrange(polyscope_scene, corner, cell)
        headings = captions.headings(polyscope_scene.scenes, options.morph)
        hud.draw_headings(headings, corner, cell, self._columns)

    def _read_keys(self) -> None:
        if gui.GetIO().WantTextInput or gui.GetIO().KeyCtrl:
            return
        maps = [*list_maps(self.polyscope_scene.scenes if self.polyscope_scene else ()), NO_MAP]
        shown = find_map(self.options.heat_map, maps)
        after = maps.index(shown) + 1 if shown else 0
        actions = {
            gui.ImGuiKey_RightArrow: lambda: self.go_to(self.index + 1),
            gui.ImGuiKey_RightBracket: lambda: self.go_to(self.index + 1),
            gui.ImGuiKey_LeftArrow: lambda: self.go_to(self.index - 1),
            gui.ImGuiKey_LeftBracket: lambda: self.go_to(self.index - 1),
            gui.ImGuiKey_UpArrow: lambda: self._morph_by(MORPH_STEP),
            gui.ImGuiKey_DownArrow: lambda: self._morph_by(-MORPH_STEP),
            gui.ImGuiKey_Space: self._toggle_playing,
            gui.ImGuiKey_M: lambda: self.show_map(maps[after % len(maps)]),
            gui.ImGuiKey_P: lambda: self.toggle_overlay("sampled"),
            gui.ImGuiKey_D: lambda: self.toggle_overlay("decisive"),
            gui.ImGuiKey_O: self.next_walk,
            gui.ImGuiKey_A: self.toggle_sweep,
            gui.ImGuiKey_R: self.reset_camera,
            gui.ImGuiKey_S: self.save_figure,
            gui.ImGuiKey_Q: ps.unshow,
        }
        for key, action in actions.items():
            if gui.IsKeyPressed(key, repeat=key in (gui.ImGuiKey_UpArrow, gui.ImGuiKey_DownArrow)):
                action()

    def _morph_by(self, step: float) -> None:
        morph = round(self.options.morph / MORPH_STEP) * MORPH_STEP + step
        self.options = self.options.replace(morph=min(max(morph, 0.0), MAX_MORPH))

    def _toggle_playing(self) -> None:
        self.playing = not self.playing

    def _arrange(self, polyscope_scene: PolyscopeScene, corner: Floats, cell: Floats) -> None:
        """Move each mesh to its grid cell. `corner` (2,) and `cell` (2,) are in pixels."""
        window = np.array(gui.GetIO().DisplaySize)
        caption = hud.caption_height()
        if (room := min(cell[0], cell[1] - caption)) <= 0:
            return
        if self._zoom is None:  # a reset also discards the wheel's steps of the same frame
            ps.look_at(6 * LENGTH_SCALE * camera_direction(self.options), (0, 0, 0))
            self._zoom = 1.0
        elif not gui.GetIO().WantCaptureMouse:  # Polyscope's own steps of zoom are too small to use
            self._zoom = float(np.clip(self._zoom * ZOOM_STEP ** gui.GetIO().MouseWheel, 0.1, 10))

        camera = ps.get_view_camera_parameters()
        pixel = 2.16 / room / self._zoom  # in scene units: the unit ball and a margin fill a cell
        view = camera.get_view_mat().tobytes(), ps.get_vertical_fov_degrees()
        state = (*view, pixel, *window, *corner, *cell)
        if state == self._arranged:  # moving a structure redraws the whole scene
            return
        self._arranged = state
        # Polyscope's orthographic view is 4 · length scale · tan(fov / 2) high.
        span = pixel * window[1]
        ps.set_vertical_fov_degrees(2 * np.degrees(np.arctan(span / (4 * LENGTH_SCALE))))
        axes = np.array([camera.get_right_dir(), -camera.get_up_dir()])
        origin = corner - window / 2
        for (axis, border, side), plane in self._planes.items():
            offset = pixel * (origin + border * cell)[axis] * axes[axis]
            plane.set_pose(camera.get_position() + offset, side * axes[axis])
        for index, structures in enumerate(polyscope_scene.groups):
            position = divmod(index, self._columns)[::-1]
            middle = origin + np.add(position, 0.5) * cell + (0, caption / 2)
            for structure in structures:
                structure.set_position(pixel * middle @ axes)
                for (axis, border, side), plane in self._planes.items():
                    structure.set_ignore_slice_plane(
                        plane, (position[axis] >= border) != (side > 0)
                    )
