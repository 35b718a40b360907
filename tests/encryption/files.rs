//! PEM files as people have them, and wrong ones.

use std::{fs, path::PathBuf};

use nearwire::{Config, Endpoint, ErrorKind, Transport};
use nearwire_testbed::DEADLINE;
use nearwire_testbed::authority::{A_DAY, Authority, Files, LOCALHOST};

use crate::mentions;

fn config_with(files: &Files) -> Config {
    Config::new().interfaces(["lo"]).tls_cert(&files.cert).tls_key(&files.key).tls_ca(&files.ca)
}

/// Both sides have these settings.
#[track_caller]
fn assert_links_as(name: &str, config: Config) {
    let [server, mut client] = [(); 2].map(|()| Endpoint::with_config(config.clone()).unwrap());
    let peer = client.within(DEADLINE).connect_to(&format!("localhost:{}", server.address().port())).unwrap();
    assert_eq!(peer.certified_name(), Some(name));
}

#[test]
fn each_common_form_of_key_works() {
    let Some(authority) = Authority::new("root") else { return };
    for (keygen, first_line) in [
        ("genrsa -traditional 2048", "RSA PRIVATE KEY"),
        ("genpkey -algorithm RSA", "PRIVATE KEY"),
        ("ecparam -genkey -name prime256v1", "EC PARAMETERS"),
        ("ecparam -genkey -name secp384r1 -noout", "EC PRIVATE KEY"),
        ("genpkey -algorithm ED25519", "PRIVATE KEY"),
    ] {
        let files = authority.issue_with("own", "/CN=own", [keygen, A_DAY], LOCALHOST);
        assert!(fs::read_to_string(&files.key).unwrap().starts_with(&format!("-----BEGIN {first_line}")));
        assert_links_as("own", config_with(&files));
    }
}

#[test]
fn a_chain_may_be_in_any_order_and_share_its_file_with_the_key() {
    let Some((root, other)) = Authority::new("root").zip(Authority::new("other")) else { return };
    let middle = root.intermediate("middle");
    let Files { cert: own, key, ca: issuer } = &middle.issue("own", LOCALHOST);
    let (top, base) = (&root.path("ca.pem"), Config::new().interfaces(["lo"]));
    let base = base.tls_ca(root.join("both", &[&other.path("ca.pem"), top]));
    for parts in [[own, issuer, top, key], [key, top, issuer, own]] {
        assert_links_as("own", base.clone().tls_cert(root.join("all", &parts.map(PathBuf::as_path))));
    }
}

#[test]
fn it_does_not_matter_how_an_editor_has_saved_them() {
    let Some(root) = Authority::new("root") else { return };
    let middle = root.intermediate("middle");
    let files = middle.issue("own", LOCALHOST);
    let paths = [root.join("chain", &[&files.cert, &files.ca]), files.key, root.path("ca.pem"), root.revoke(&[])];
    let edits: [fn(&str) -> Vec<u8>; 7] = [
        |text| text.replace('\n', "\r\n").into(),
        |text| text.replace('\n', "\r").into(),
        |text| format!("\u{feff}{text}").into(),
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| format!("# für Zürich, UNENCRYPTED\n\n{}\n\n", text.replace('\n', " \n\n    ")).into(),
        |text| text.trim_end().replace("-----\n-----", "----------").into(),
        |text| text.replace('\n', " ").into(),
    ];
    for edit in edits {
        let [cert, key, ca, crl] =
            [0, 1, 2, 3].map(|at| root.write(&format!("{at} saved"), edit(&fs::read_to_string(&paths[at]).unwrap())));
        assert_links_as("own", config_with(&Files { cert, key, ca }).tls_crl(crl));
    }
}

#[test]
fn each_wrong_file_has_its_own_error() {
    let Some((authority, other)) = Authority::new("root").zip(Authority::new("other")) else { return };
    let (own, another) = (authority.issue("own", LOCALHOST), authority.issue("another", LOCALHOST));
    let made = |name, arguments| authority.write(name, authority.openssl(arguments));
    let (key_text, list) = (fs::read_to_string(&own.key).unwrap(), authority.revoke(&[]));
    let request = made("own.csr", "req -new -key own.key -subj /CN=own");
    let cases = [
        ("CERT", authority.path("absent"), "cannot be read: No such file"),
        ("CERT", authority.path(""), "is not a regular file"),
        ("CERT", own.key.clone(), "has no certificate. Its first section is PRIVATE KEY"),
        ("CERT", request, "Its first section is CERTIFICATE REQUEST"),
        ("CERT", made("own.der", "x509 -in own.pem -outform DER"), "is not PEM"),
        ("CERT", another.cert, "has no certificate for the key in"),
        ("KEY", own.cert.clone(), "has no private key. Its first section is CERTIFICATE"),
        ("KEY", authority.write("empty", ""), "is not PEM"),
        ("KEY", authority.write("short", &key_text[..100]), "is cut short"),
        ("KEY", authority.join("two", &[&own.key, &another.key]), "has several keys"),
        ("KEY", made("locked", "pkey -in own.key -aes256 -passout pass:word"), "needs a passphrase"),
        ("KEY", made("old-lock", "ec -in own.key -aes256 -passout pass:word"), "needs a passphrase"),
        ("KEY", made("p521", "ecparam -genkey -name secp521r1"), "ECDSA on P-256 or P-384"),
        ("CA", own.key.clone(), "has no certificate"),
        ("CRL", own.ca.clone(), "has no revocation list"),
        ("CRL", other.revoke(&[]), "a list from \"other\", whose certificate is not in NEARWIRE_TLS_CA"),
    ];
    for (setting, path, words) in cases {
        let setting = format!("NEARWIRE_TLS_{setting}");
        mentions(&refusal(config_with(&own).set(&setting, path.to_str().unwrap()).unwrap()), &[&setting, words]);
    }
    let body = key_text.lines().nth(1).unwrap();
    for contents in [key_text.as_bytes(), &authority.openssl("base64 -A -in own.key"), body.as_bytes()] {
        let error = refusal(config_with(&own).tls_key(str::from_utf8(contents).unwrap()));
        assert!(error.ends_with("takes the path of a file, and not its contents"), "{error}");
    }
    mentions(&refusal(Config::new().tls_cert(&own.cert).tls_ca(&own.ca)), &["NEARWIRE_TLS_KEY is not set"]);
    mentions(&refusal(Config::new().tls_crl(list)), &["need both NEARWIRE_TLS_CERT and NEARWIRE_TLS_CA"]);
    mentions(&refusal(config_with(&own).encrypt(false)), &["NEARWIRE_ENCRYPT is off"]);
    mentions(&refusal(config_with(&own).routes([Transport::Rdma])), &["RDMA, which cannot be encrypted"]);
}

#[track_caller]
fn refusal(config: Config) -> String {
    let error = Endpoint::with_config(config.interfaces(["lo"])).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
    error.to_string()
}
