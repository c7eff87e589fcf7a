//! A key in a PKCS#11 device, which may go away and come back.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    path::PathBuf,
    sync::Arc,
};

use bursar_config::SecretString;
use cryptoki::{
    context::{CInitializeArgs, CInitializeFlags, Pkcs11},
    error::{Error, RvError},
    mechanism::Mechanism,
    object::{Attribute, AttributeType, KeyType, ObjectClass, ObjectHandle},
    session::{Session, UserType},
};
use parking_lot::Mutex;
use secp256k1::{
    Message, PublicKey,
    ecdsa::{RecoverableSignature, RecoveryId, Signature},
};

use super::Pkcs11Config;

/// The curve's object identifier, 1.3.132.0.10, in DER.
const SECP256K1: [u8; 7] = [0x06, 0x05, 0x2b, 0x81, 0x04, 0x00, 0x0a];

/// Signed to learn whether the key works. Nothing is known to hash to it, and the signature is thrown away.
const PROBE: [u8; 32] = *b"bursar: is the payment key here?";

/// A module's state belongs to the process, so old and new settings must share it across a reload.
static MODULES: Mutex<BTreeMap<PathBuf, Module>> = Mutex::new(BTreeMap::new());

pub(super) struct Device {
    public: PublicKey,
    /// Requests wait here, so that a device that hangs holds one thread and not all of them.
    access: Arc<tokio::sync::Mutex<Access>>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum DeviceError {
    #[error("cannot load the PKCS#11 module: {0}")]
    Module(Error),
    #[error("the device has {0} tokens labelled {1:?}, and must have one")]
    Token(usize, String),
    #[error("the device refuses the PIN, which is not tried again until a reload, since too many tries lock the token")]
    Pin,
    #[error("the token has {0} {1} keys on an elliptic curve labelled {2:?}, and must have one")]
    Key(usize, &'static str, String),
    #[error("the key is not on the curve secp256k1")]
    Curve,
    #[error(
        "the device's signature is not by the wallet's key: the two keys with this label are not a pair, or not the pair that it had at start"
    )]
    WrongKey,
    #[error(transparent)]
    Failed(#[from] Error),
    #[error("the call to the device was interrupted")]
    Interrupted,
}

/// How to log in to the key.
struct Access {
    config: Pkcs11Config,
    /// `None` once the device has refused it.
    pin: Option<SecretString>,
}

struct Module {
    library: Pkcs11,
    login: Option<Login>,
}

struct Login {
    session: Session,
    private: ObjectHandle,
    public: PublicKey,
}

impl Device {
    /// Logs in afresh, so that the PIN is tried even while an earlier session is open, and tries the key.
    pub(super) fn open(config: &Pkcs11Config, pin: SecretString) -> Result<Self, DeviceError> {
        let mut access = Access { config: config.clone(), pin: Some(pin) };
        let public = with_module(&mut access, |module, access| {
            let login = module.log_in(access)?;
            login.sign(PROBE, &login.public).map(|_| login.public)
        })?;
        Ok(Self { public, access: Arc::new(access.into()) })
    }

    pub(super) fn public_key(&self) -> &PublicKey {
        &self.public
    }

    pub(super) async fn probe(&self) -> Result<(), DeviceError> {
        self.sign(PROBE).await.map(drop)
    }

    /// A session that has been lost is replaced once.
    pub(super) async fn sign(&self, digest: [u8; 32]) -> Result<RecoverableSignature, DeviceError> {
        let (mut access, public) = (self.access.clone().lock_owned().await, self.public);
        let signing = tokio::task::spawn_blocking(move || {
            with_module(&mut access, |module, access| match module.login.as_ref().map(|it| it.sign(digest, &public)) {
                Some(Ok(signature)) => Ok(signature),
                _ => module.log_in(access)?.sign(digest, &public),
            })
        });
        signing.await.map_err(|_| DeviceError::Interrupted)?
    }
}

fn with_module<T>(
    access: &mut Access,
    work: impl FnOnce(&mut Module, &mut Access) -> Result<T, DeviceError>,
) -> Result<T, DeviceError> {
    let mut modules = MODULES.lock();
    let module = match modules.entry(access.config.module.to_path_buf()) {
        Entry::Occupied(module) => module.into_mut(),
        Entry::Vacant(place) => {
            let library = Pkcs11::new(place.key()).map_err(DeviceError::Module)?;
            place.insert(Module { library, login: None })
        }
    };
    work(module, access)
}

impl Module {
    /// Restarts the module first. With some modules, nothing else finds a device that has come back.
    fn log_in(&mut self, access: &mut Access) -> Result<&Login, DeviceError> {
        let (Pkcs11Config { token, label, .. }, pin) = (&access.config, access.pin.as_ref().ok_or(DeviceError::Pin)?);
        self.login = None;
        // It fails the first time, when the module is not yet initialized.
        let _ = self.library.clone().finalize();
        self.library.initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK))?;

        let mut slots = self.library.get_slots_with_token()?;
        slots.retain(|slot| self.library.get_token_info(*slot).is_ok_and(|info| info.label() == token));
        let [slot] = slots[..] else { return Err(DeviceError::Token(slots.len(), token.clone())) };
        let session = self.library.open_ro_session(slot)?;
        match session.login(UserType::User, Some(pin)) {
            Err(Error::Pkcs11(RvError::PinIncorrect | RvError::PinInvalid | RvError::PinLenRange, _)) => {
                access.pin = None;
                return Err(DeviceError::Pin);
            }
            logged_in => logged_in?,
        }

        let private = find(&session, ObjectClass::PRIVATE_KEY, "private", label)?;
        let public = read_public(&session, find(&session, ObjectClass::PUBLIC_KEY, "public", label)?)?;
        Ok(self.login.insert(Login { session, private, public }))
    }
}

impl Login {
    /// A device gives `r` and `s` alone. The token also wants the lower `s`, and the recovery id `v`.
    fn sign(&self, digest: [u8; 32], wallet: &PublicKey) -> Result<RecoverableSignature, DeviceError> {
        let r_and_s = self.session.sign(&Mechanism::Ecdsa, self.private, &digest)?;
        let mut signature = Signature::from_compact(&r_and_s).map_err(|_| DeviceError::WrongKey)?;
        signature.normalize_s();
        [RecoveryId::Zero, RecoveryId::One]
            .into_iter()
            .flat_map(|recovery| RecoverableSignature::from_compact(&signature.serialize_compact(), recovery))
            .find(|signature| signature.recover(Message::from_digest(digest)).as_ref() == Ok(wallet))
            .ok_or(DeviceError::WrongKey)
    }
}

fn find(session: &Session, class: ObjectClass, kind: &'static str, label: &str) -> Result<ObjectHandle, DeviceError> {
    let wanted = [Attribute::Class(class), Attribute::KeyType(KeyType::EC), Attribute::Label(label.into())];
    match session.find_objects(&wanted)?[..] {
        [only] => Ok(only),
        ref found => Err(DeviceError::Key(found.len(), kind, label.into())),
    }
}

fn read_public(session: &Session, key: ObjectHandle) -> Result<PublicKey, DeviceError> {
    match &session.get_attributes(key, &[AttributeType::EcParams, AttributeType::EcPoint])?[..] {
        [Attribute::EcParams(curve), Attribute::EcPoint(point)] if *curve == SECP256K1 => {
            // The standard puts the 65 bytes of the point in a DER string, and some devices give them bare.
            let point = point.last_chunk::<65>().ok_or(DeviceError::Curve)?;
            PublicKey::from_slice(point).map_err(|_| DeviceError::Curve)
        }
        _ => Err(DeviceError::Curve),
    }
}
