//! Encrypts a staged file on the client, as Snowflake's drivers do, so that only its account can read it.

use aes::cipher::block_padding::{NoPadding, Pkcs7};
use aes::cipher::{BlockEncryptMut, KeyInit, KeyIvInit};
use aes::{Aes128, Aes192, Aes256};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use merge_core::Result;
use ring::rand::{SecureRandom, SystemRandom};
use serde_json::{Value, json};

use crate::protocol::unexpected;

const BLOCK: usize = 16;

/// Runs `$body` with `$aes` standing for the AES that takes `$key`.
macro_rules! with_aes {
    ($key:expr, $aes:ident => $body:expr) => {
        match $key.len() {
            16 => {
                type $aes = Aes128;
                $body
            }
            24 => {
                type $aes = Aes192;
                $body
            }
            _ => {
                type $aes = Aes256;
                $body
            }
        }
    };
}

/// One file's key, and what the stage must store beside the file.
pub(crate) struct FileKey {
    key: Vec<u8>,
    /// The initial vector, and then the last block that was encrypted.
    chain: [u8; BLOCK],
    /// In Base64: the key as the stage's master key wraps it, and the initial vector.
    pub(crate) wrapped: String,
    pub(crate) initial_vector: String,
    /// Says which master key that was.
    pub(crate) description: String,
}

impl FileKey {
    /// A new key under the `encryptionMaterial` of a PUT.
    pub(crate) fn new(material: &Value) -> Result<Self> {
        let unusable = || unexpected("the stage's key cannot be used");
        let master =
            material["queryStageMasterKey"].as_str().and_then(|key| STANDARD.decode(key).ok()).ok_or_else(unusable)?;
        let (mut key, mut chain) = (vec![0; master.len()], [0; BLOCK]);
        let random = SystemRandom::new();
        random.fill(&mut key).and_then(|()| random.fill(&mut chain)).map_err(|_| unusable())?;
        let wrapped = with_aes!(master, Aes => {
            ecb::Encryptor::<Aes>::new_from_slice(&master).map_err(|_| unusable())?.encrypt_padded_vec_mut::<Pkcs7>(&key)
        });
        let master_id = material["smkId"].as_str().map_or_else(|| material["smkId"].to_string(), str::to_owned);
        let description =
            json!({"queryId": material["queryId"], "smkId": master_id, "keySize": (master.len() * 8).to_string()});
        Ok(Self {
            key,
            chain,
            wrapped: STANDARD.encode(wrapped),
            initial_vector: STANDARD.encode(chain),
            description: description.to_string(),
        })
    }

    pub(crate) fn encrypted_length(plain: u64) -> u64 {
        (plain / BLOCK as u64 + 1) * BLOCK as u64
    }

    /// The file's next piece. All but the last must be whole blocks.
    pub(crate) fn encrypt(&mut self, piece: &[u8], is_last: bool) -> Result<Vec<u8>> {
        let encrypted = with_aes!(self.key, Aes => {
            let cipher = cbc::Encryptor::<Aes>::new_from_slices(&self.key, &self.chain).map_err(unexpected)?;
            if is_last { cipher.encrypt_padded_vec_mut::<Pkcs7>(piece) } else { cipher.encrypt_padded_vec_mut::<NoPadding>(piece) }
        });
        self.chain = encrypted.last_chunk().copied().unwrap_or(self.chain);
        Ok(encrypted)
    }

    /// The form in which Azure and GCS stages store the key. The labels are fixed, whatever its size.
    pub(crate) fn envelope(&self) -> String {
        let envelope = json!({
            "EncryptionMode": "FullBlob",
            "WrappedContentKey": {"KeyId": "symmKey1", "EncryptedKey": self.wrapped, "Algorithm": "AES_CBC_256"},
            "EncryptionAgent": {"Protocol": "1.0", "EncryptionAlgorithm": "AES_CBC_256"},
            "ContentEncryptionIV": self.initial_vector,
            "KeyWrappingMetadata": {"EncryptionLibrary": "Java 5.3.0"},
        });
        envelope.to_string()
    }
}
