"""Episodes as a video file."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from thrust_rl_core.errors import ThrustError, UsageError
from thrust_rl_core.files import write_for_user
from thrust_rl_core.user_code.importing import user_code

FORMATS = {
    ".mp4": {"codec": "libx264", "macro_block_size": 2},
    ".gif": {"codec": "gif", "pix_fmt_out": "rgb8", "macro_block_size": 1},
    ".webm": {"codec": "libvpx-vp9", "macro_block_size": 2},
}
MAX_FRAMES = 10_000
_MISSING = "a video needs more packages: pip install 'thrust-rl[video]'"


class Video:
    """Encodes an environment's frames as they come. The file appears when `save` is called."""

    def __init__(self, file: Path) -> None:
        if file.suffix.lower() not in FORMATS:
            raise UsageError(f"cannot tell the format of {file}", f"End its name with {', '.join(FORMATS)}.")
        try:
            import imageio_ffmpeg
        except ModuleNotFoundError as error:
            raise UsageError(_MISSING) from error
        self._ffmpeg, self._file = imageio_ffmpeg, file
        self._scratch = Path(tempfile.mkdtemp(prefix="thrust-rl-"), f"video{file.suffix.lower()}")
        self._writer: Any = None
        self._shape: tuple[int, ...] = ()
        self.frames = 0

    def add(self, env: Any) -> None:
        if self.frames == MAX_FRAMES:
            return
        frame = _frame(env)
        try:
            if self._writer is None:
                self._shape = frame.shape
                self._start(getattr(env, "metadata", {}).get("render_fps") or 30)
            if frame.shape != self._shape:
                raise UsageError(
                    f"frames must keep their size, and went from {self._shape} to {frame.shape}."
                )
            self._writer.send(np.ascontiguousarray(frame))
        except OSError as error:
            raise ThrustError(f"cannot encode the video: {str(error).splitlines()[0]}") from error
        self.frames += 1

    def save(self) -> Path:
        self._writer.close()
        return write_for_user(self._file, self._scratch.read_bytes())

    def close(self) -> None:
        if self._writer:
            self._writer.close()
        shutil.rmtree(self._scratch.parent, ignore_errors=True)

    def _start(self, fps: float) -> None:
        options = {"fps": fps, "ffmpeg_log_level": "error", **FORMATS[self._scratch.suffix]}
        self._writer = self._ffmpeg.write_frames(str(self._scratch), self._shape[1::-1], **options)
        self._writer.send(None)


def _frame(env: Any) -> Any:
    """Render the environment as RGB bytes [H, W, 3]."""
    from gymnasium.error import DependencyNotInstalled

    with user_code("render"):
        try:
            frame = np.asarray(env.render() if hasattr(env, "render") else None)
        except DependencyNotInstalled as error:
            raise UsageError(_MISSING) from error
        except NotImplementedError:
            frame = np.zeros(0)
    if frame.ndim == 2:
        frame = frame[..., None]
    if frame.ndim != 3 or frame.shape[2] not in (1, 3, 4):
        raise UsageError(
            "the environment's render gave no image", "Make it return one, as render_mode rgb_array does."
        )
    if frame.dtype.kind == "f" and frame.max() <= 1:
        frame = frame * 255
    return np.broadcast_to(frame[..., :3], (*frame.shape[:2], 3)).astype(np.uint8)
