//! A throwaway certificate authority.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SanType};
use tempfile::TempDir;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

/// The paths of two PEM files.
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

impl Authority {
    pub fn new() -> Self {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.distinguished_name.push(DnType::CommonName, "Weir test authority");
        let issuer =
            CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap();
        Self { issuer, folder: TempDir::new().unwrap() }
    }

    /// The path of its own certificate.
    pub fn root(&self) -> String {
        self.save(&self.issuer.pem())
    }

    /// For host names, addresses and SPIFFE IDs.
    pub fn issue(&self, names: &[&str]) -> Identity {
        let (uris, hosts): (Vec<String>, Vec<String>) =
            names.iter().map(ToString::to_string).partition(|it| it.contains("://"));
        let mut parameters = CertificateParams::new(hosts).unwrap();
        parameters
            .subject_alt_names
            .extend(uris.into_iter().map(|uri| SanType::URI(uri.try_into().unwrap())));
        let key = KeyPair::generate().unwrap();
        let certificate = parameters.signed_by(&key, &self.issuer).unwrap();
        Identity {
            certificate: self.save(&certificate.pem()),
            key: self.save(&key.serialize_pem()),
        }
    }

    fn save(&self, pem: &str) -> String {
        let path = self.folder.path().join(format!("{}.pem", fastrand::u64(..)));
        std::fs::write(&path, pem).unwrap();
        path.to_str().unwrap().to_owned()
    }
}
