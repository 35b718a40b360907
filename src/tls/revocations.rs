//! Revocation lists. Whatever one of them names is shut out.
//!
//! rustls checks a list's signature. But it reads only an issuer's first, passes over one whose distribution point is not the
//! certificate's, and never looks an authority up.

use rustls::pki_types::{CertificateDer, CertificateRevocationListDer};
use webpki::{CertRevocationList, EndEntityCert, OwnedCertRevocationList};

#[derive(Debug, Default)]
pub(super) struct Revocations(Vec<(CertificateRevocationListDer<'static>, CertRevocationList<'static>)>);

impl Revocations {
    pub fn parse(lists: Vec<CertificateRevocationListDer<'static>>) -> Result<Self, webpki::Error> {
        let parsed = lists.into_iter().map(|list| OwnedCertRevocationList::from_der(&list).map(|it| (list, it.into())));
        parsed.collect::<Result<_, _>>().map(Self)
    }

    pub fn encoded(&self) -> impl Iterator<Item = CertificateRevocationListDer<'static>> {
        self.0.iter().map(|(encoded, _)| encoded.clone())
    }

    pub fn issuers(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().map(|(_, list)| list.issuer())
    }

    pub fn lists(&self, certificate: &CertificateDer<'_>) -> bool {
        let Ok(certificate) = EndEntityCert::try_from(certificate) else { return false };
        let mut of_its_issuer = self.0.iter().filter(|(_, list)| list.issuer() == certificate.issuer());
        of_its_issuer.any(|(_, list)| matches!(list.find_serial(certificate.serial()), Ok(Some(_))))
    }
}
