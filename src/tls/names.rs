//! The name that a certificate gives its holder.

use rustls::pki_types::CertificateDer;
use webpki::EndEntityCert;
use yasna::{ASN1Result, BERReader};

const COMMON_NAME: [u64; 4] = [2, 5, 4, 3];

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
    let whole = yasna::construct_der(|writer| writer.write_sequence(|writer| writer.next().write_der(subject)));
    let attribute = |reader: BERReader<'_, '_>| -> ASN1Result<_> {
        reader.read_sequence(|reader| Ok((reader.next().read_oid()?, reader.next().read_tagged_der()?)))
    };
    let parts = yasna::parse_ber(&whole, |reader| reader.collect_sequence_of(|part| part.collect_set_of(attribute)));
    let (_, name) = parts.ok()?.into_iter().flatten().rfind(|(kind, _)| *kind.components() == COMMON_NAME)?;
    String::from_utf8(name.value().to_vec()).ok()
}
