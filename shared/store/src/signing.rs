//! What the installation's key vouches for. Only services and operators can read the key.

use hmac::{Hmac, KeyInit, Mac};
use lifecycle::{Attempt, Environment};
use protocol::{Digest, Timestamp};
use sha2::Sha256;

use crate::{Result, Store};

fn step_claim(environment: &Environment, attempt: Attempt) -> String {
    let recorded_at = environment.recorded_at.since(Timestamp::EPOCH).as_nanos();
    format!("{}/{recorded_at}/{attempt}", environment.name)
}

impl Store {
    /// With its purpose in front, a signature for one thing cannot pass for another.
    async fn signer(&self, purpose: &str, text: &[u8]) -> Result<Hmac<Sha256>> {
        let installation = self.load_installation().await?;
        let key = self.key.get_or_try_init(|| self.get_bytes(&installation.key)).await?;
        let signer = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
        Ok(signer.chain_update(purpose).chain_update(":").chain_update(text))
    }

    pub async fn sign(&self, purpose: &str, text: impl AsRef<[u8]>) -> Result<Digest> {
        Ok(Digest(self.signer(purpose, text.as_ref()).await?.finalize().into_bytes().into()))
    }

    pub async fn is_signed(
        &self,
        purpose: &str,
        text: impl AsRef<[u8]>,
        signature: &str,
    ) -> Result<bool> {
        let signer = self.signer(purpose, text.as_ref()).await?;
        Ok(hex::decode(signature).is_ok_and(|signature| signer.verify_slice(&signature).is_ok()))
    }

    /// The password with which an attempt proves itself to the state server.
    pub async fn step_token(&self, environment: &Environment, attempt: Attempt) -> Result<String> {
        Ok(self.sign("step", step_claim(environment, attempt)).await?.to_string())
    }

    pub async fn is_step_token(
        &self,
        environment: &Environment,
        attempt: Attempt,
        token: &str,
    ) -> Result<bool> {
        self.is_signed("step", step_claim(environment, attempt), token).await
    }
}
