"""Files from the Hugging Face Hub, through its cache."""

from etils import epath

from jsedd.errors import InputError, one_line

_CONNECT_SECONDS = 4


class Absent(InputError):
    """The repository exists, and has no such file."""


def fetch(hub_id: str, name: str) -> epath.Path:
    """One file of a repository. Its other files, once fetched, lie in the same folder."""
    import huggingface_hub
    from huggingface_hub import errors

    try:
        if huggingface_hub.try_to_load_from_cache(hub_id, name) is None:
            _check_connection(hub_id, name)
        return epath.Path(huggingface_hub.hf_hub_download(hub_id, name))
    except errors.RemoteEntryNotFoundError:
        raise Absent(f"{hub_id} on the Hugging Face Hub has no {name}: check the id") from None
    except Exception as error:  # The HTTP client's own errors come through, and it differs between releases.
        # An unreachable Hub is reported as a miss in the cache, with the real error as its cause.
        missed = isinstance(error, FileNotFoundError)
        noted = missed and huggingface_hub.try_to_load_from_cache(hub_id, name) is not None
        raise (Absent if noted else InputError)(
            f"{hub_id} is not a path here, and jsedd cannot fetch it from the Hugging Face Hub "
            f"({one_line(error.__cause__ or error if missed else error)}): check the id and the connection"
        ) from None


def _check_connection(hub_id: str, name: str) -> None:
    """With no network, the Hub's client would retry for half a minute or more. Any other trouble is left to it."""
    import huggingface_hub

    for last_try in (False, True):
        try:
            huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(hub_id, name), timeout=_CONNECT_SECONDS)
            return
        except Exception as error:
            if type(error).__name__ not in ("ConnectError", "ConnectTimeout", "ProxyError"):
                return
            if last_try:
                raise


def fetch_if_present(hub_id: str, name: str) -> bool:
    try:
        fetch(hub_id, name)
    except Absent:
        return False
    return True
