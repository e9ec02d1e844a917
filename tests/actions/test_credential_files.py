"""Which files need approval, since they may hold credentials."""

import pytest

from graph_nerve.actions.credentials import credential_test, holds_credentials

CERTIFICATE = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
SECRET_FILES = (
    "terraform.tfstate terraform.tfstate.backup prod.auto.tfvars secrets.yml kubeconfig .dev.vars "
    ".streamlit/secrets.toml service-account.json client_secret_1.json .config/gh/hosts.yml"
)


@pytest.mark.parametrize("name", SECRET_FILES.split())
def test_a_common_credential_file_is_known(tmp_path, name):
    assert holds_credentials(tmp_path / name) and credential_test()(str(tmp_path / name))


@pytest.mark.parametrize(
    "name", ["secrets.py", "main.tf", "hosts.yml", "service-account.yaml", ".dev.vars.example"]
)
def test_its_neighbours_are_ordinary(tmp_path, name):
    assert not holds_credentials(tmp_path / name) and not credential_test()(str(tmp_path / name))


@pytest.mark.parametrize(
    ("name", "text", "is_secret"),
    [
        ("ca.pem", CERTIFICATE, False),
        ("ca.pem", f"{CERTIFICATE}-----BEGIN EC PRIVATE KEY-----\n", True),
        ("slides.key", "PK\3\4Index/Document.iwa", False),
        ("master.key", "0123456789abcdef", True),
    ],
)
def test_a_file_with_the_suffix_of_a_key_is_judged_by_its_content(tmp_path, name, text, is_secret):
    (tmp_path / name).write_text(text)
    assert holds_credentials(tmp_path / name) == is_secret
