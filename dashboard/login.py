"""Streamlit's own OpenID Connect login, which stands before every page where the host has set up `[auth]`."""

import threading
from collections.abc import Mapping
from importlib.util import find_spec
from urllib.parse import parse_qs, unquote, urlencode

import streamlit as st
from streamlit.errors import StreamlitAuthError, StreamlitSecretNotFoundError

from ..schemas.errors import BadInput, missing_extra
from . import html, url

_PROVIDER_KEYS = ("client_id", "client_secret", "server_metadata_url")
_SETTINGS = ("client_kwargs", "logout_params")  # Tables under [auth] that are no provider.
_RETURN = "rubricdb_return"  # A cookie: the address that was asked for before the login.
# Once set up, it is needed until the server stops. A secrets file is empty for a moment when an editor saves it.
_was_set_up = threading.Event()


def _auth_section() -> object | None:
    try:
        return st.secrets.get("auth")
    except (StreamlitSecretNotFoundError, OSError, UnicodeError) as error:
        if getattr(error, "error_id", None) == "no-secrets-found":
            return None
        raise BadInput(f"Streamlit's secrets cannot be read: {error}") from None


def is_required() -> bool:
    """Whether visitors must log in. Secrets that cannot be read may hold a login, so they count as one."""
    try:
        if _auth_section() is not None:
            _was_set_up.set()
    except BadInput:
        return True
    return _was_set_up.is_set()


def _require(section: Mapping[str, object], name: str, keys: tuple[str, ...]) -> None:
    lacking = [key for key in keys if not isinstance(section.get(key), str) or not section[key]]
    if lacking:
        raise BadInput(f"[{name}] in .streamlit/secrets.toml lacks {', '.join(lacking)}.")


def _providers() -> list[str | None]:
    """The names of the providers, where None is the one in `[auth]` itself. It raises if any is half written."""
    auth = _auth_section()
    if not isinstance(auth, Mapping):
        raise BadInput(".streamlit/secrets.toml has no table [auth]. To do without a login, start the dashboard again.")
    _require(auth, "auth", ("redirect_uri", "cookie_secret"))
    names: list[str | None] = []
    for name, section in auth.items():
        if isinstance(section, Mapping) and name not in _SETTINGS:
            _require(section, f"auth.{name}", _PROVIDER_KEYS)
            names.append(name)
    if not names or any(key in auth for key in ("client_id", "client_secret")):
        _require(auth, "auth", _PROVIDER_KEYS)
        names.insert(0, None)
    if find_spec("authlib") is None:
        raise BadInput(missing_extra(["Authlib"], "dashboard"))
    return names


def user() -> str | None:
    """Who has logged in: their e-mail address unless the provider doubts it, else their user name or id."""
    if not is_required() or not st.user.get("is_logged_in"):
        return None
    email = None if st.user.get("email_verified") in (False, "false") else st.user.get("email")
    return str(email or st.user.get("preferred_username") or st.user.get("sub"))


def _offer(providers: list[str | None]) -> None:
    html.notice("Log in to see this dashboard.")
    html.set_cookie(_RETURN, urlencode(url.current() | {"page": st.session_state[url.PAGE]}, doseq=True), seconds=600)
    for provider in providers:
        if st.button("Log in" if provider is None else f"Log in with {provider}", type="primary"):
            st.login(provider)


def _go_back() -> None:
    """The provider leads to the first page, so this goes on to the link that was followed."""
    asked = st.context.cookies.get(_RETURN)
    if isinstance(asked, str) and asked and not st.session_state.get(_RETURN):
        st.session_state[_RETURN] = True
        if not url.current():
            st.query_params.from_dict(parse_qs(unquote(asked)))
            st.rerun()
    if asked:
        html.set_cookie(_RETURN, "", seconds=0)


def admit() -> bool:
    """Whether the visitor may see the ledger. If not, it draws the way to log in, or what the host must mend."""
    if not is_required():
        return True
    try:
        providers = _providers()
        if user() is None:
            _offer(providers)
            return False
    except (BadInput, StreamlitAuthError) as error:
        html.problem(f"Nothing is shown until the host mends the login. {error}")
        return False
    _go_back()
    return True


def show_user() -> None:
    name = user()
    if name is not None:
        with st.sidebar:
            html.faint(f"Logged in as {name}")
            st.button("Log out", icon=":material/logout:", on_click=st.logout)
