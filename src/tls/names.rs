//! The name that a certificate gives its holder.

use rustls::pki_types::CertificateDer;
use webpki::EndEntityCert;

/// The object identifier 2.5.4.3.
const COMMON_NAME: &[u8] = &[0x55, 4, 3];

/// The subject's common name, or else the first DNS name or URI. One with a control character is passed over, since a
/// program could take it for another, as C would at a zero.
pub(crate) fn of(certificate: &CertificateDer<'_>) -> Option<String> {
    let certificate = EndEntityCert::try_from(certificate).ok()?;
    let others = certificate.valid_dns_names().chain(certificate.valid_uri_names()).map(String::from);
    common_name(certificate.subject())
        .into_iter()
        .chain(others)
        .find(|name| !name.is_empty() && !name.contains(char::is_control))
}

/// `subject` lacks its outer tag and length. Of several names, the last is the most specific.
pub(crate) fn common_name(subject: &[u8]) -> Option<String> {
    let parts = elements(subject)?.into_iter().map(elements).collect::<Option<Vec<_>>>()?;
    let attributes = parts.into_iter().flatten().map(elements).collect::<Option<Vec<_>>>()?;
    let name =
        attributes.into_iter().rev().find_map(|it| if let [COMMON_NAME, name] = it[..] { Some(name) } else { None })?;
    String::from_utf8(name.to_vec()).ok()
}

/// The contents of each of a row of DER elements. The `yasna` crate would do, but a long length overflows in it.
fn elements(mut bytes: &[u8]) -> Option<Vec<&[u8]>> {
    let mut contents = Vec::new();
    while !bytes.is_empty() {
        let (len, rest) = match *bytes {
            [_, len @ ..=0x7f, ref rest @ ..] | [_, 0x81, len, ref rest @ ..] => (len.into(), rest),
            [_, 0x82, high, low, ref rest @ ..] => (u16::from_be_bytes([high, low]).into(), rest),
            _ => return None,
        };
        let content;
        (content, bytes) = rest.split_at_checked(len)?;
        contents.push(content);
    }
    Some(contents)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_whose_lengths_are_wrong_has_no_name() {
        let subject = |len: &[u8]| {
            [&[0x31, 9 + len.len() as u8, 0x30, 7 + len.len() as u8, 6, 3][..], COMMON_NAME, &[12], len, b"a"].concat()
        };
        assert_eq!(common_name(&subject(&[1])).as_deref(), Some("a"));
        assert_eq!(common_name(&subject(&[2])), None);
        assert_eq!(common_name(&subject(&[0x88, 255, 255, 255, 255, 255, 255, 255, 255])), None);
    }
}
