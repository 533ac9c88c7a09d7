"""The window: the clean and the attacked mesh side by side, turning and zooming together."""

import time
from itertools import count
from pathlib import Path

import numpy as np
import polyscope as ps
import polyscope.imgui as gui

from meshwb.core.errors import InputError, MeshwbError
from meshwb.workbench.viewer import panel
from meshwb.workbench.viewer.gallery import Gallery
from meshwb.workbench.viewer.heat import Scale
from meshwb.workbench.viewer.launch import run_viewer
from meshwb.workbench.viewer.request import LARGEST_MORPH, NO_MAP, Look, Request
from meshwb.workbench.viewer.stage import LENGTH_SCALE, Stage, towards_camera

SIZE = (1360, 820)
MORPH_STEP = 0.25
ZOOM_STEP = 1.12
SWING_SECONDS = 2.0
"""From clean to attacked and back, while playing."""


class Window:
    """The two meshes stand left and right of one orthographic camera, wherever it is turned.

    A clipping plane keeps each to its own half, so they look as they would in two linked views.
    """

    def __init__(self, gallery: Gallery, place: int, look: Look) -> None:
        self.gallery, self.place, self.look = gallery, place, look
        self.stage: Stage | None = None
        self.scale: Scale | None = None
        self.playing = False
        self.message = ""
        self._planes = [ps.add_slice_plane(side) for side in ("left", "right")]
        self._drawn: Look | None = None
        self._arranged: object = None
        self._span: float | None = None
        """The height of the view, in radii of the mesh; None until the camera is placed."""

    def show(self) -> None:
        ps.set_window_size(*SIZE)
        ps.set_max_fps(30)
        ps.set_SSAA_factor(2)
        ps.set_view_projection_mode("orthographic")
        for plane in self._planes:
            plane.set_draw_plane(False)
            plane.set_draw_widget(False)
        ps.set_configure_imgui_style_callback(panel.set_style)
        ps.set_user_callback(self._frame)
        self.go_to(self.place)
        ps.show()

    def go_to(self, place: int) -> None:
        self.place = place % len(self.gallery.names)
        self.message, self.scale, self._drawn, self._arranged = "", None, None, None
        try:
            self.stage = Stage(self.gallery.exhibit(self.place))
        except InputError as error:
            ps.remove_all_structures()
            self.stage, self.message = None, str(error)

    def show_map(self, name: str) -> None:
        fixed = isinstance(self.look.scale, float)  # in the units of the map that is going
        self.look = self.look.but(heat_map=name, scale="run" if fixed else self.look.scale)

    def toggle_overlay(self, name: str) -> None:
        self.look = self.look.but(overlays=tuple(sorted({name} ^ set(self.look.overlays))))

    def reset_camera(self) -> None:
        self._span = None

    def save_figure(self) -> None:
        """Write what is shown, as it is turned now, to a new file in the working folder."""
        if self.stage is None:
            return
        x, y, z = -ps.get_view_camera_parameters().get_look_dir()
        exhibit, name = self.stage.exhibit, self.gallery.names[self.place]
        look = self.look.but(
            azimuth=round(float(np.degrees(np.arctan2(y, x))), 1),
            elevation=round(float(np.degrees(np.arctan2(z, np.hypot(x, y))).clip(-89, 89)), 1),
            heat_map=self.look.heat_map if self.scale else NO_MAP,
            overlays=tuple(name for name in self.look.overlays if name in exhibit.overlays),
        )
        try:
            stem = name if exhibit.result else self.gallery.source.stem
            candidates = (Path.cwd() / f"{stem}-{number}.png" for number in count(1))
            path = next(path for path in candidates if not path.exists())
            run_viewer(Request(source=self.gallery.source, mesh=name, look=look, figure=path))
            self.message = f"Saved {path}"
        except (MeshwbError, OSError) as error:
            self.message = str(error)

    def _frame(self) -> None:
        self._read_keys()
        left = panel.draw(self)
        if self.stage:
            self._update(self.stage, left)
        panel.draw_status(self.message, left)

    def _update(self, stage: Stage, left: float) -> None:
        look = self.look
        if self.playing:
            swing = (1 - np.cos(2 * np.pi * time.monotonic() / SWING_SECONDS)) / 2
            look = look.but(morph=round(max(look.morph, 1) * swing, 2))
        if look != self._drawn:
            self.scale, self._drawn = self.gallery.scale(self.place, look), look
            stage.dress(look, self.scale)
        self._arrange(stage, left)
        panel.draw_headings(stage.exhibit, look.morph, left)

    def _read_keys(self) -> None:
        if gui.GetIO().WantTextInput or gui.GetIO().KeyCtrl:
            return
        maps = [*self.stage.exhibit.maps, NO_MAP] if self.stage else [NO_MAP]
        after = maps.index(self.look.heat_map) + 1 if self.look.heat_map in maps else 0
        actions = {
            gui.ImGuiKey_RightArrow: lambda: self.go_to(self.place + 1),
            gui.ImGuiKey_RightBracket: lambda: self.go_to(self.place + 1),
            gui.ImGuiKey_LeftArrow: lambda: self.go_to(self.place - 1),
            gui.ImGuiKey_LeftBracket: lambda: self.go_to(self.place - 1),
            gui.ImGuiKey_UpArrow: lambda: self._morph_by(MORPH_STEP),
            gui.ImGuiKey_DownArrow: lambda: self._morph_by(-MORPH_STEP),
            gui.ImGuiKey_Space: self._toggle_playing,
            gui.ImGuiKey_M: lambda: self.show_map(maps[after % len(maps)]),
            gui.ImGuiKey_P: lambda: self.toggle_overlay("sampled"),
            gui.ImGuiKey_D: lambda: self.toggle_overlay("decisive"),
            gui.ImGuiKey_R: self.reset_camera,
            gui.ImGuiKey_S: self.save_figure,
            gui.ImGuiKey_Q: ps.unshow,
        }
        for key, action in actions.items():
            if gui.IsKeyPressed(key, repeat=key in (gui.ImGuiKey_UpArrow, gui.ImGuiKey_DownArrow)):
                action()

    def _morph_by(self, step: float) -> None:
        morph = round(self.look.morph / MORPH_STEP) * MORPH_STEP + step
        self.look = self.look.but(morph=min(max(morph, 0.0), LARGEST_MORPH))

    def _toggle_playing(self) -> None:
        self.playing = not self.playing

    def _arrange(self, stage: Stage, left: float) -> None:
        """Stand the meshes in the middles of their halves, to the right of pixel `left`."""
        width, height = gui.GetIO().DisplaySize
        if width <= left or not height:
            return
        paired = stage.exhibit.result is not None
        column = (width - left) / (2 if paired else 1)
        if self._span is None:
            ps.look_at(6 * LENGTH_SCALE * towards_camera(self.look), (0, 0, 0))
            self._span = 2.16 / min(column, 0.85 * height) * height
        if not gui.GetIO().WantCaptureMouse:  # Polyscope's own steps of zoom are too small to use
            self._span = float(np.clip(self._span / ZOOM_STEP ** gui.GetIO().MouseWheel, 0.4, 30))

        camera = ps.get_view_camera_parameters()
        state = (
            camera.get_view_mat().tobytes(),
            self._span,
            ps.get_vertical_fov_degrees(),
            width,
            height,
            left,
        )
        if state == self._arranged:  # moving anything has the whole scene drawn again
            return
        self._arranged = state
        # Polyscope's orthographic view is 4 · length scale · tan(fov / 2) high.
        ps.set_vertical_fov_degrees(2 * np.degrees(np.arctan(self._span / (4 * LENGTH_SCALE))))
        right = camera.get_right_dir()
        pixel = right * self._span / height
        stage.attacked.set_enabled(paired)
        halves = ([stage.clean], [stage.attacked, *stage.overlays.values()])
        for side, (plane, structures) in enumerate(zip(self._planes, halves, strict=True)):
            plane.set_pose(camera.get_position() + pixel * left / 2, right if side else -right)
            plane.set_active(paired)
            for structure in structures:
                structure.set_position(pixel * (left + (side + 0.5) * column - width / 2))
                structure.set_ignore_slice_plane(self._planes[1 - side], True)
